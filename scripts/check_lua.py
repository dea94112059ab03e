"""Runs luacheck on the Lua. Usage: python scripts/check_lua.py [FILE OR FOLDER]...

A library's locals are used by the files that include it, so each script is checked with its libraries spliced
in. A warning names the source file and line. With arguments, only those files' warnings are looked for.
"""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from lanework.queues.connection.keys import Key
from lanework.queues.scripting import sources
from lanework.queues.scripting.sources import Line

REDIS_GLOBALS = ["redis", "KEYS", "ARGV", "cjson", "cmsgpack", "struct", "bit"]
LINKER_GLOBALS = ["FORMAT_VERSION", *(f"K.{name}" for name in Key.__members__)]
OPTIONS = ["--no-config", "--std=lua51", "--max-line-length=120", "--formatter=plain", "--codes"]
WARNING = re.compile(r"^(\d+)\.lua:(\d+):(\d+): (.*)", re.MULTILINE)
UNUSED = ("(W2", "(W3")  # luacheck's codes for a variable or value that is never read, or never set


def luacheck(scripts: list[list[Line]]) -> list[tuple[int, Line, int, str]]:
    """Each warning's script, line, column and message."""
    with TemporaryDirectory() as folder:
        files = [f"{index}.lua" for index in range(len(scripts))]
        for file, lines in zip(files, scripts, strict=True):
            Path(folder, file).write_text("".join(f"{line.text}\n" for line in lines), encoding="utf-8")
        command = ["luacheck", *files, *OPTIONS, "--read-globals", *REDIS_GLOBALS, *LINKER_GLOBALS]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    found = WARNING.findall(result.stdout)
    if result.returncode > 2 or (result.returncode and not found):
        sys.exit(f"luacheck failed:\n{result.stdout}{result.stderr}")

    def located(message: str, lines: list[Line]) -> str:
        return re.sub(r"on line (\d+)", lambda match: f"at {lines[int(match[1]) - 1].location}", message)

    return [
        (int(index), scripts[int(index)][int(number) - 1], int(column), located(message, scripts[int(index)]))
        for index, number, column, message in found
    ]


def problems_of(names: set[str]) -> list[str]:
    every_script = map(sources.lines_of, sources.script_names())
    scripts = [lines for lines in every_script if any(line.name in names for line in lines)]
    users = {name: set() for name in names}
    for index, lines in enumerate(scripts):
        for name in names & {line.name for line in lines}:
            users[name].add(index)

    warnings, unused_in = set(), defaultdict(set)
    for index, line, column, message in luacheck(scripts) if scripts else ():
        if line.name not in names:
            continue
        if message.startswith(UNUSED):
            # No script needs all of a library. A name is unused only if none of them needs it.
            unused_in[line, column].add(index)
            if unused_in[line, column] != users[line.name]:
                continue
        warnings.add((line, message))
    return [f"lanework/{line.location}: {message}" for line, message in sorted(warnings)] + [
        f"lanework/queues/{name}.lua:1: no script includes this library" for name in names if not users[name]
    ]


def main(paths: list[str]) -> int:
    wanted = [Path(path).resolve() for path in paths or [sources.FOLDER]]
    files = [
        file for file in sources.FOLDER.rglob("*.lua") if any(map(file.resolve().is_relative_to, wanted))
    ]
    if not files:
        sys.exit(f"There is no Lua of Lanework's in {' '.join(paths)}.")
    problems = problems_of({file.relative_to(sources.FOLDER).with_suffix("").as_posix() for file in files})
    print(*problems, f"Checked {len(files)} Lua files: {len(problems)} problems.", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
