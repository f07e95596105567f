"""A real PostgreSQL server of our own, on loopback."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from sakshi.pipeline.store.protocol import Commit
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import Signed
from tests.support.cli import all_bytes

PASSWORD = "hunter2-Zq81xv"
RUN = bytes(32)
HEAD = Signed("head", b"statement", bytes(32), bytes(64))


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

    def forbid_writes(self, process):
        """The kernel then refuses to write to this process's files, as on a full disk."""
        command = ["prlimit", f"--pid={process}", "--fsize=1"]
        subprocess.run(command, check=True, **self._user)

    def new_database(self):
        """The URL of an empty database."""
        name = f"test{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} OWNER tester")
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def drop_database(self, url):
        self.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def files_of(self, url):
        """All that is in the database's data files, once memory has been written to them."""
        [(number,)] = sql(url, "SELECT oid FROM pg_database WHERE datname = current_database()")
        self.sql("CHECKPOINT")
        return all_bytes(self.data / "base" / str(number))

    def sql(self, statement):
        """Run a statement as the administrator."""
        return sql(f"host={self.folder} port={self.port} user=admin dbname=postgres", statement)

    def _run(self, program, *arguments):
        command = [programs() / program, *arguments, f"--pgdata={self.data}"]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE, **self._user)


class Relay:
    """Stands before the server, and can lose the connection just before or after a request."""

    def __init__(self, url):
        self._listener = socket.create_server(("127.0.0.1", 0))
        start, _, end = url.rpartition(":")
        self._port, _, name = end.partition("/")
        self.url = f"{start}:{self._listener.getsockname()[1]}/{name}"
        self.cut(None, 0)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self, when, nth, *, then=lambda: None):
        """`before` the nth request from now reaches the server, or `after` it was carried out."""
        self._when, self._left, self._then, self.was_cut = when, nth, then, False

    def stop_cutting(self):
        self._when = None

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                with suppress(OSError):
                    far = socket.create_connection(("127.0.0.1", int(self._port)))
                    for way in ((near, far, "before"), (far, near, "after")):
                        threading.Thread(target=self._pass, args=way, daemon=True).start()
                    continue
                near.close()

    def _pass(self, source, sink, when):
        with suppress(OSError), source:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                # An answer ends with ReadyForQuery.
                if when == self._when and (when == "before" or data[-6:-1] == b"Z\0\0\0\5"):
                    self._left -= 1
                    if self._left == -1:
                        self.was_cut = True
                        self._then()
                        source.shutdown(socket.SHUT_RDWR)
                        break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def add(store, position, text=b"content", *, run=RUN, sync=False):
    """One entry that no rule would accept, for tests of the store alone."""
    return store.append(run, Commit(position, [Entry(b"%d" % position, (text,))], HEAD), sync=sync)


def sql(url, statement, *values):
    """Run a statement behind sakshi's back, and return its rows."""
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement, values or None)
        return [] if cursor.description is None else cursor.fetchall()
