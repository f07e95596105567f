"""Runs to audit, and the things that someone with SQL can do to them."""

import json
import os
from contextlib import closing, suppress
from pathlib import Path

import apsw

import sakshi as library
from tests.support.cli import sakshi, verdict


def agent(name="agent", calls=2):
    with library.record(name) as run:
        broker = library.Broker(run, allow=["read"], tools={"read": str, "wipe": str})
        for number in range(calls):
            broker.call("read", f"private text {number}")
        with suppress(library.Denied):
            broker.call("wipe")
    run.recorder.store.close()
    return run.id


def sql(statement, *values):
    """`RUN` stands for the number of the run whose id is the first value."""
    statement = statement.replace("RUN", "(SELECT number FROM runs WHERE id = ?1)")
    with closing(apsw.Connection(str(Path(os.environ["SAKSHI_HOME"], "store.sqlite")))) as db:
        return db.execute(statement, values).fetchall()


def name_of(run):
    return run if isinstance(run, bytes) else bytes.fromhex(run)


def delete(run):
    for table in ("records", "vault", "peaks"):
        sql(f"DELETE FROM {table} WHERE run = RUN", name_of(run))
    sql("DELETE FROM runs WHERE id = ?", name_of(run))


def saved(run):
    """A function that takes the run back to where it is now."""
    [(size, head)] = sql("SELECT size, head FROM runs WHERE id = ?", name_of(run))

    def roll_back():
        for table in ("records", "vault"):
            sql(f"DELETE FROM {table} WHERE run = RUN AND position >= ?2", name_of(run), size)
        sql("UPDATE runs SET size = ?2, head = ?3 WHERE id = ?1", name_of(run), size, head)

    return roll_back


def checkpoint(*options, path="kept.txt"):
    with Path(path).open("a") as file:
        file.write(sakshi("checkpoint", *options).stdout)
    return "--checkpoint", path


def audit(*options, exits=0):
    return json.loads(sakshi("audit", "--json", *options, exits=exits).stdout)


def states(found):
    return {run["run"]: run["state"] for run in found["audit"]["runs"]}


def session(user):
    return verdict(user.session)["run"]
