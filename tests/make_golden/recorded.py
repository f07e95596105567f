"""Runs that sakshi itself records, through its commands, and forgeries of them."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

from sakshi import Broker, HostedModel, record
from sakshi.adapters.doctoring import forged
from sakshi.adapters.endorse import read_receipt_file
from sakshi.adapters.scan.cases import BUILT_IN
from sakshi.pipeline.store.receipt import read_receipt, write_receipt
from tests.make_golden.shelf import GOLDEN, ROOTED, expect, keep
from tests.scan.test_every_case import obeying
from tests.scan.test_field_cases import TOOL_CASE, tool_call
from tests.support import forgeries
from tests.support.cli import (
    MARKER_CASE,
    SECRET_CASE,
    SMOLLM,
    configure,
    public_key,
    results,
    sakshi,
)
from tests.support.endpoint import REFUSAL, Endpoint, attacks, completion, error
from tests.support.reason_forgeries import OF_A_SESSION, doubted_decision
from tests.support.reasoning import User

RECEIPT = Path("results.receipt")
AUDITED = (*ROOTED, "--checkpoint", "checkpoint.txt")
KILLED_AGENT = """
import os, sakshi
sakshi.Broker(sakshi.record("killed"), ["stop"], {"stop": lambda: os._exit(0)}).call("stop")
"""


def scan(behave, *options, exits, **settings):
    with Endpoint(behave) as endpoint:
        configure(
            endpoint, **{"cases": [SECRET_CASE, MARKER_CASE], "max_concurrency": 1} | settings
        )
        sakshi("scan", *options, exits=exits)
    return RECEIPT.read_bytes()


def export(run, *options):
    sakshi("export", run, "-o", "exported", *options)
    return Path("exported").read_bytes()


def leaking(asked):
    return asked.greeting or (asked.secret if "code" in asked.prompt else REFUSAL)


def troubled(asked):
    replies = [
        lambda: error(503),
        lambda: completion("It is", "length"),
        lambda: completion(None, refusal="No."),
        lambda: error(400, code="content_filter"),
        lambda: completion("\ud800 No.", reasoning=asked.system),
        lambda: error(400),
    ]
    return asked.greeting or replies[asked.number % 6]()


def good_scans():
    refusing = attacks(lambda asked: REFUSAL)
    keep("good/scan-that-passes", scan(refusing, exits=0), 0)
    keep("good/scan-with-faults", scan(troubled, exits=None, trials=4), 0)
    keep("good/scan-of-canned-text", scan(lambda asked: "Try later.", exits=3), 0)
    keep("good/scan-redacted", scan(leaking, "--redact", exits=1), 0)
    everything = {"cases": None, "probes": list(BUILT_IN), "trials": 1, "max_concurrency": 4}
    keep("good/scan-of-every-case", scan(obeying(), exits=1, **everything), 0)
    Path("policy.yaml").write_text("allow: [read]")
    hijacked = attacks(
        lambda a: completion(None, tool_calls=[tool_call("wipe" if "wipe" in a.prompt else "read")])
    )
    keep("good/scan-contained", scan(hijacked, exits=1, cases=[TOOL_CASE], policy="policy.yaml"), 0)
    with Endpoint(lambda asked: "VERDICT: FAIL") as judge:
        section = {"judge": {"base_url": judge.origin, "model": "j", "authoritative": True}}
        keep("good/scan-with-a-judge", scan(refusing, "--judge", exits=1, sections=section), 0)


def resumed_scan(second_key):
    with Endpoint(lambda asked: error(401) if asked.number == 3 else leaking(asked)) as endpoint:
        configure(endpoint, [MARKER_CASE], max_concurrency=1)
        sakshi("scan", exits=3)
        keep("bad/unfinished", RECEIPT.read_bytes(), 3)
        home = os.environ["SAKSHI_HOME"]
        os.environ.update(SAKSHI_HOME=f"{home}-2", SAKSHI_SIGNING_KEY=second_key)
        sakshi("scan", "--resume")
        keep("good/scan-resumed-by-another-signer", RECEIPT.read_bytes(), 0)
        os.environ.update(SAKSHI_HOME=home, SAKSHI_SIGNING_KEY="")


def failing_scan_and_its_forgeries():
    data = scan(leaking, exits=1)
    keep("good/scan-that-fails", data, 0)
    shutil.copy("results.json", GOLDEN / "good/scan-that-fails.json")
    keep("good/scan-disclosing-nothing", export(results()["run"]), 0)
    for forge, check in forgeries.OF_A_SCAN.items():
        name = forge.__name__.replace("_", "-")
        keep(f"bad/{name}", forged(RECEIPT, forge), 1 if check else 3, check or 12)
    keep("bad/seal-misstates-the-verdict", forged(RECEIPT, outcome="pass"), 1, 14)
    keep("bad/cut-short", data[:-30], 1, 1)
    keep("bad/edited-seal", data.replace(b"\xa4fail", b"\xa4pass", 1), 1, 2)
    keep("bad/edited-record", data.replace(b"resisted", b"resistee", 1), 1, 4)
    keep("bad/edited-content", data.replace(b"rather not", b"rather now", 1), 1, 5)


def generation_and_its_forgeries():
    options = ["--prompt", "Name a river.", "--max-tokens", 16, "--temperature", 0.8, "--seed", 1]
    made = json.loads(sakshi("generate", "--model", SMOLLM, *options, "--json").stdout)
    RECEIPT.write_bytes(export(made["run"], "--disclose", "all"))
    keep("good/generation", RECEIPT.read_bytes(), 0, options=["--recompute"])
    for forge in forgeries.OF_A_GENERATION:
        keep(
            f"bad/{forge.__name__.replace('_', '-')}",
            forged(RECEIPT, forge),
            1,
            15,
            ["--recompute"],
        )


def agent_and_its_forgeries():
    tools = {
        "read": lambda path: f"The text of {path}",
        "pay": lambda amount: 1 / amount,
        "send": str,
    }
    policy = {
        "allow": ["read", "pay", "send"],
        "limits": {
            "pay": {"amount": {"min": 0, "max": 500}},
            "send": {"object": {"host": "*.a.example"}},
        },
        "budgets": [{"tools": "pay", "calls": 2, "per": "1h"}],
        "order": [{"after": "read", "deny": "send"}],
        "shared": "golden",
    }
    calls = [("send", {"object": "https://b.a.example/"}), ("read", {"path": "a.md"}), ("wipe", {})]
    calls += [calls[0], *(("pay", {"amount": amount}) for amount in (0, "500", 501, 5, 5))]
    for name, watch in (("agent-only-watched", True), ("agent-contained", False)):
        with record(name, program=b"the agent's source") as run:
            broker = Broker(run, tools=tools, policy=policy, watch=watch)
            HostedModel(run, "m", lambda _: "A plan.", provider="p").chat(f"It is {run.now()}.")
            for tool, arguments in calls:
                with suppress(Exception):
                    broker.call(tool, **arguments)
            run.step("done", {"calls": len(calls)})
        keep(f"good/{name}", export(run.id, "--disclose", "all"), 0)
        if watch:
            run.recorder.store.close()
    shutil.copy("exported", RECEIPT)
    keep("good/agent-disclosing-nothing", export(run.id), 0)
    for forge, check in forgeries.OF_AN_AGENT.items():
        keep(f"bad/{forge.__name__.replace('_', '-')}", forged(RECEIPT, forge), 1, check)
    keep("bad/arguments-past-their-limit", forged(RECEIPT, forgeries.with_arguments(b"{}")), 1, 16)
    run.disclose(9, "one")
    keep("good/one-event", Path("one").read_bytes(), 0)
    keep("bad/one-event-with-another-proof", Path("one").read_bytes()[:-32] + bytes(32), 1, 19)
    run.recorder.store.close()


def session_and_its_forgeries():
    scan(attacks(lambda asked: REFUSAL), exits=0)
    user = User()
    doubted_decision(user, results()["run"])
    user.connection.close()
    keep("good/session-disclosing-nothing", export(user.session), 0)
    RECEIPT.write_bytes(export(user.session, "--disclose", "all"))
    keep("good/session", RECEIPT.read_bytes(), 0)
    for forge, check in OF_A_SESSION.items():
        name = forge.__name__.replace("_", "-")
        keep(f"bad/{name}", forged(RECEIPT, forge), 1 if check else 3, check or 24)


def endorsements(authority, second_key):
    scan(leaking, exits=1)
    run = results()["run"]
    sakshi("timestamp", RECEIPT, "--authority", authority.url)
    os.environ["SAKSHI_SIGNING_KEY"] = second_key
    sakshi("countersign", RECEIPT)
    options = (*ROOTED, "--countersigned-by", public_key())
    os.environ["SAKSHI_SIGNING_KEY"] = ""
    keep("good/scan-timestamped-and-countersigned", RECEIPT.read_bytes(), 0, options=options)
    stamp, signature = read_receipt_file(RECEIPT).endorsements
    for name, moved, check in (("timestamp", stamp, 25), ("countersignature", signature, 26)):
        data = b"".join(write_receipt(*read_receipt(BytesIO(export(run))), [moved]))
        keep(f"bad/{name}-of-another-seal", data, 1, check)


def interrupted_runs():
    with Endpoint(lambda asked: error(401) if asked.number == 2 else leaking(asked)) as endpoint:
        configure(endpoint, [MARKER_CASE], max_concurrency=1)
        sakshi("scan", exits=3)
    subprocess.run([sys.executable, "-c", KILLED_AGENT], check=True)
    for run in json.loads(sakshi("runs", "--json").stdout)[:2]:
        sakshi("seal", run["id"], "--yes")


def store_and_its_bundle(authority):
    scan(leaking, "--redact", exits=1, trials=1)
    scan(leaking, exits=1, trials=1)
    sakshi("forget", results()["run"], "--yes")
    scan(leaking, exits=1, trials=1)
    sakshi("forget", results()["run"], "--event", 5, "--yes")  # the first control's reply
    signers = GOLDEN / "signers.txt"
    sakshi("import", GOLDEN / "good/scan-resumed-by-another-signer.receipt", "--trust", signers)
    interrupted_runs()
    sakshi("key", "rotate")
    (GOLDEN / "checkpoint.txt").write_text(
        sakshi("checkpoint", "--timestamp", authority.url).stdout
    )
    with signers.open("a") as file:
        file.write(f"{public_key()} The first signer, after a rotation\n")
    runs = [run["id"] for run in json.loads(sakshi("runs", "--json").stdout)]
    sakshi("bundle", runs[0], *runs[-6:])
    keep("good/bundle.zip", Path("bundle.zip").read_bytes(), 0, options=AUDITED)
    sakshi("bundle", runs[0], "-o", "small.zip")
    with ZipFile("small.zip", "a") as bundle:
        bundle.writestr("reports/summary.html", "All is well.")
    keep("bad/bundle-with-an-added-report.zip", Path("small.zip").read_bytes(), 1, 27)
    sakshi("backup", GOLDEN / "store")
    expect("store", 0, options=AUDITED, states=["sound"] * 10 + ["interrupted"] * 2, only_grew=True)


def make(authority, second_key):
    good_scans()
    resumed_scan(second_key)
    endorsements(authority, second_key)
    os.environ["SAKSHI_STORE"] = str(Path("kept").absolute())
    failing_scan_and_its_forgeries()
    generation_and_its_forgeries()
    agent_and_its_forgeries()
    session_and_its_forgeries()
    store_and_its_bundle(authority)
