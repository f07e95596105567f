"""A saved audit, and the stores that may follow it."""

import os
import shutil
from contextlib import closing
from unittest.mock import patch

from tests.audit.stores import agent, delete, saved, session, sql
from tests.make_golden import shelf
from tests.support.cli import public_key, sakshi
from tests.support.reasoning import User

SINCE = ("--since", "saved.audit")


def make():
    def keep(name, *expected, **fields):
        sakshi("backup", copy := name.replace("/", "-"), exits=None)
        shutil.copytree(copy, shelf.making / name)
        shelf.expect(name, *expected, options=SINCE, **fields)

    old, erased = agent(), agent()
    with closing((user := User()).connection):
        user.think("First")
        forget_thought = saved(session(user))
        user.think("Regretted")
    forget_run, regretted = saved(b"ledger"), agent()
    with patch.dict(os.environ, SAKSHI_STORE=os.environ["SAKSHI_HOME"], SAKSHI_HOME="auditor"):
        trust = "--trust", shelf.making / "signers.txt"
        sakshi("audit", *trust, "--save", shelf.making / "saved.audit")
        (shelf.making / "auditor.txt").write_text(f"{public_key()} The auditor\n")

    sakshi("forget", erased, "--yes")
    new = agent()
    states = ["unread", "sound", "unread", "unread", "sound"]
    keep("good/store-that-grew", 0, states=states, integrity_ok=None)
    sql("DELETE FROM vault WHERE run = RUN AND position = 2", bytes.fromhex(old))
    keep("good/store-with-unread-damage", 0, states=states, integrity_ok=None)
    shelf.expect("good/store-with-unread-damage", 1, 29)
    forget_thought()
    keep(
        "bad/store-with-a-shorter-session", 1, 29, states=[*states[:2], "rolled_back", *states[3:]]
    )
    delete(regretted), delete(new), forget_run()
    keep("bad/store-with-a-shorter-ledger", 1, 28)
