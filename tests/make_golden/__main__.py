"""Makes the golden set of one unreleased version afresh: `python -m tests.make_golden scan-2`.

A released set is never made again, so its maker is deleted when it is released.
"""

import os
import shutil
import sys
import tempfile
from contextlib import chdir

from tests.make_golden import (
    acceptances,
    approvals,
    attestations,
    challenges,
    corners,
    gateways,
    grading,
    inside,
    ledgers,
    local_replies,
    origins,
    policies,
    saved_audits,
    scans,
    searches,
    sessions,
    shelf,
)
from tests.support.cli import public_key

MAKERS = {
    "scan-2": (grading, corners, acceptances, inside, searches, scans),
    "policy-2": (policies, origins, approvals, gateways),
    "reason-2": (sessions,),
}
MAKERS["ledger-2"] = (ledgers,)
MAKERS["challenge-1"] = (challenges,)
MAKERS["audit-1"] = (saved_audits,)
MAKERS["in-toto-1"] = (attestations,)
MAKERS["exact-2"] = (local_replies,)

[name] = sys.argv[1:]
parts, shelf.making = MAKERS[name], shelf.GOLDEN / name
shutil.rmtree(shelf.making, ignore_errors=True)
for verdicts in ("good", "bad"):
    (shelf.making / verdicts).mkdir(parents=True)
with tempfile.TemporaryDirectory() as folder, chdir(folder):
    os.environ.update(SAKSHI_HOME=f"{folder}/home", SAKSHI_STORE="", SAKSHI_SIGNING_KEY="")
    (shelf.making / "signers.txt").write_text(f"{public_key()} The signer\n")
    for part in parts:
        part.make()
shelf.write_expected()
