# Shared by the scripts beside it, which run from the project's root.

TOOLS="$PWD/.tools"

say() { printf '%s\n' "$*" >&2; }
fail() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

# conda_install FOLDER PACKAGE...: from conda-forge into .tools/FOLDER
conda_install() {
    prefix="$TOOLS/$1"
    shift
    for conda in micromamba mamba conda; do
        have "$conda" || continue
        say "Installing $* from conda-forge into $prefix"
        rm -rf "$prefix"
        "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 &&
            return
        rm -rf "$prefix"
    done
    return 1
}

apt_install() {
    have apt-get || return 1
    as_root=
    if [ "$(id -u)" != 0 ]; then
        have sudo || return 1
        as_root=sudo
    fi
    say "Installing $* with ${as_root:+sudo }apt-get"
    $as_root apt-get update -qq >&2 || say "Going on with the package lists that are already here."
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "$@" >&2
}

brew_install() {
    have brew || return 1
    say "Installing $* with Homebrew"
    brew install "$@" >&2
}

# debian_redis FOLDER: Debian's redis-tools holds the server under another name, and starts no service.
debian_redis() {
    [ -x /usr/bin/redis-check-rdb ] || apt_install redis-tools || return 1
    mkdir -p "$TOOLS/$1/bin"
    ln -sf /usr/bin/redis-check-rdb "$TOOLS/$1/bin/redis-server"
    say "Linked the server from the redis-tools package into $TOOLS/$1"
}

# server_version PROGRAM: prints such as 7.0.15, or nothing
server_version() { "$1" --version 2>/dev/null | sed -n 's/.* v=\([0-9.]*\).*/\1/p'; }
