"""A real PostgreSQL server of our own, on loopback."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

PASSWORD = "hunter2-Zq81xv"


def programs():
    """The folder of PostgreSQL's programs, from the PATH or where Debian puts them."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    found = shutil.which("initdb") or max(debian, default=None)
    return found and Path(found).resolve().parent


class Server:
    """Tests connect as an ordinary user with a password, who owns one database."""

    def __init__(self, *settings):
        # PostgreSQL refuses to run as root.
        self._user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        self.folder, self._numbers = Path(tempfile.mkdtemp(prefix="pg")), itertools.count()
        self.data = self.folder / "data"
        if self._user:
            shutil.chown(self.folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        logins = ["--username=admin", "--auth-local=trust", "--auth-host=scram-sha-256"]
        self._run("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", *logins)
        where = ["listen_addresses='127.0.0.1'", f"unix_socket_directories='{self.folder}'"]
        with (self.data / "postgresql.conf").open("a") as file:
            file.write("\n".join([*where, f"port={self.port}", *settings, ""]))

    def __enter__(self):
        self.start()
        self.sql(f"CREATE ROLE tester LOGIN PASSWORD '{PASSWORD}'")
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", f"--log={self.folder / 'log'}")

    def stop(self, mode="fast"):
        """`immediate` is a crash: what was not yet written is lost."""
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    @contextmanager
    def losing_what_is_unsynced(self):
        """Crash at the end of the block, with the writer of unsynced commits frozen throughout."""
        idle = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'WalWriterMain'"
        while not (found := self.sql(idle)):
            pass
        os.kill(found[0][0], signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(found[0][0], signal.SIGKILL)
            self.restart("immediate")

    def new_database(self):
        """The URL of an empty database."""
        name = f"test{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} OWNER tester")
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def drop_database(self, url):
        self.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def sql(self, statement):
        """Run a statement as the administrator."""
        return sql(f"host={self.folder} port={self.port} user=admin dbname=postgres", statement)

    def _run(self, program, *arguments):
        command = [programs() / program, *arguments, f"--pgdata={self.data}"]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE, **self._user)


def sql(url, statement, *values):
    """Run a statement behind sakshi's back, and return its rows."""
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement, values or None)
        return [] if cursor.description is None else cursor.fetchall()
