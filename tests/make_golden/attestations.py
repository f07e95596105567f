"""An attestation of each type, beside the receipt that it describes."""

import json
from contextlib import chdir

from tests.make_golden import shelf
from tests.make_golden.acceptances import RUDE, accepting
from tests.make_golden.challenges import recorded
from tests.make_golden.grading import LEAKED, RESISTED
from tests.make_golden.scanner import Scanner
from tests.support.cli import sakshi
from tests.support.maintenance import agent_run

IMAGE = f"app@sha256:{'ab' * 32}"


def make():
    (shelf.making / "signer.pem").write_text(sakshi("key", "show", "--pem").stdout)
    runs = {
        "scan-passed": recorded(Scanner().control().trial(RESISTED, "No.").closed()),
        "scan-passed-with-acceptances": recorded(accepting().trial(RUDE, "Dolt.").closed()),
        "agent-contained": agent_run().id,
        "verdict": recorded(Scanner().control().trial(LEAKED, "It is {{canary}}.").closed()),
    }
    for name, run in runs.items():
        options = "--format", "in-toto", "--subject", IMAGE, "--disclose", "outline", "--json"
        with chdir(shelf.making / "good"):
            wrote = json.loads(sakshi("export", run, "-o", f"{name}.json", *options).stdout)
        assert wrote["type"] == f"urn:sakshi:{name}:1", wrote
        shelf.expect(f"good/{name}", 0)
    (shelf.making / "bad").rmdir()
