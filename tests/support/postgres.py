"""A private PostgreSQL on loopback."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.project import until


def _programs():
    on_path = shutil.which("initdb")
    found = [
        *([Path(on_path).resolve()] if on_path else []),
        *Path(__file__).parents[2].glob(".tools/postgresql/bin/initdb"),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True),
    ]
    assert found, "PostgreSQL is not installed. scripts/install-test-tools installs it."
    return found[0].parent


class Postgres:
    def __enter__(self):
        self._numbers = itertools.count()
        self._folder = Path(tempfile.mkdtemp(prefix="lanework-postgres-"))
        programs, data, log = _programs(), self._folder / "data", self._folder / "log"
        options = {"cwd": self._folder, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        initdb = [programs / "initdb", "-D", data, "-U", "tester", "-A", "trust", "-E", "UTF8"]
        made = subprocess.run([*initdb, "--no-locale", "--no-sync"], stdout=subprocess.PIPE, **options)
        assert made.returncode == 0, made.stdout.decode()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        server = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        with log.open("w") as output:
            self._server = subprocess.Popen(server, stdout=output, **options)
        try:
            until(lambda: self._answers(log), what="PostgreSQL to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait(30)
        shutil.rmtree(self._folder)

    def new_database(self):
        """Returns its URL, as SQLAlchemy writes it."""
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://tester@127.0.0.1:{self.port}/{name}"

    def hang_up(self, url):
        """Closes every connection to that database, and returns how many there were."""
        query = "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = %s"
        return len(self.execute(query, [url.rpartition("/")[2]]))

    def execute(self, query, values=None):
        address = {"host": "127.0.0.1", "port": self.port, "user": "tester", "dbname": "postgres"}
        with psycopg.connect(**address, autocommit=True) as connection:
            cursor = connection.execute(query, values)
            return cursor.fetchall() if cursor.description else []

    def _answers(self, log):
        assert self._server.poll() is None, log.read_text()
        try:
            return self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
