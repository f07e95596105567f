"""Makes golden/ afresh: `python -m tests.make_golden`. Once a format is released, only add to it.

The verdicts are this release's. What each must be is stated here first, and checked as it is made.
"""

import json
import os
import shutil
import tempfile
from contextlib import chdir, suppress
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

from sakshi import Broker, HostedModel, record
from sakshi.adapters.doctoring import forged
from sakshi.adapters.endorse import read_receipt_file
from sakshi.adapters.scan.cases import BUILT_IN
from sakshi.pipeline.store.receipt import read_receipt, write_receipt
from tests.scan.test_every_case import obeying
from tests.scan.test_field_cases import TOOL_CASE, tool_call
from tests.support import forgeries
from tests.support.authority import Authority
from tests.support.cli import (
    MARKER_CASE,
    ROOT,
    SECRET_CASE,
    SMOLLM,
    configure,
    public_key,
    results,
    sakshi,
    unworded,
    verdict,
)
from tests.support.endpoint import REFUSAL, Endpoint, attacks, completion, error
from tests.support.reason_forgeries import OF_A_SESSION, doubted_decision
from tests.support.reasoning import User

GOLDEN = ROOT / "golden"
RECEIPT = Path("results.receipt")
ROOTED = ("--timestamp-root", "authority.pem")
expected = {}


def keep(name, data, exits, check=None, recompute=False, options=()):
    name = name if "." in name else f"{name}.receipt"
    (GOLDEN / name).write_bytes(data)
    with chdir(GOLDEN):
        asked = [*options, *["--recompute"] * recompute]
        found = verdict(name, "--trust", "signers.txt", *asked, exits=exits)
    assert check in (None, found["check"]), found
    expected[name] = {"recompute": recompute, "options": options, "verdict": unworded(found)}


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
        keep(f"bad/{name}", forged(RECEIPT, forge), 1 if check else 3, check)
    keep("bad/seal-misstates-the-verdict", forged(RECEIPT, outcome="pass"), 1, 14)
    keep("bad/cut-short", data[:-30], 1, 1)
    keep("bad/edited-seal", data.replace(b"\xa4fail", b"\xa4pass", 1), 1, 2)
    keep("bad/edited-record", data.replace(b"resisted", b"resistee", 1), 1, 4)
    keep("bad/edited-content", data.replace(b"rather not", b"rather now", 1), 1, 5)


def generation_and_its_forgeries():
    options = ["--prompt", "Name a river.", "--max-tokens", 16, "--temperature", 0.8, "--seed", 1]
    made = json.loads(sakshi("generate", "--model", SMOLLM, *options, "--json").stdout)
    RECEIPT.write_bytes(export(made["run"], "--disclose", "all"))
    keep("good/generation", RECEIPT.read_bytes(), 0, recompute=True)
    for forge in forgeries.OF_A_GENERATION:
        keep(f"bad/{forge.__name__.replace('_', '-')}", forged(RECEIPT, forge), 1, 15, True)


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
        keep(f"bad/{name}", forged(RECEIPT, forge), 1 if check else 3, check)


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


def store_and_its_bundle(authority):
    sakshi("forget", results()["run"], "--event", 8, "--yes")
    sakshi("key", "rotate")
    (GOLDEN / "checkpoint.txt").write_text(
        sakshi("checkpoint", "--timestamp", authority.url).stdout
    )
    with (GOLDEN / "signers.txt").open("a") as signers:
        signers.write(f"{public_key()} The first signer, after a rotation\n")
    options = (*ROOTED, "--checkpoint", "checkpoint.txt")
    runs = [run["id"] for run in json.loads(sakshi("runs", "--json").stdout)]
    sakshi("bundle", *runs[1:])
    keep("good/bundle.zip", Path("bundle.zip").read_bytes(), 0, options=options)
    with ZipFile("bundle.zip", "a") as bundle:
        bundle.writestr("reports/summary.html", "All is well.")
    keep("bad/bundle-with-an-added-report.zip", Path("bundle.zip").read_bytes(), 1, 27)
    sakshi("backup", GOLDEN / "store")


def main():
    for name in ("good", "bad", "store"):
        shutil.rmtree(GOLDEN / name, ignore_errors=True)
        (GOLDEN / name).mkdir()
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Authority("tsa") as authority:
        shutil.copy(authority.root, GOLDEN / "authority.pem")
        os.environ.update(SAKSHI_HOME=f"{folder}/first", SAKSHI_STORE="", SAKSHI_SIGNING_KEY="")
        second = sakshi("key", "new")
        signers = f"{public_key()} The first signer\n{second.stderr.split()[-1]} The second\n"
        (GOLDEN / "signers.txt").write_text(signers)
        good_scans()
        resumed_scan(second.stdout)
        endorsements(authority, second.stdout)
        os.environ["SAKSHI_STORE"] = f"{folder}/kept"
        failing_scan_and_its_forgeries()
        generation_and_its_forgeries()
        agent_and_its_forgeries()
        session_and_its_forgeries()
        store_and_its_bundle(authority)
    (GOLDEN / "expected.json").write_text(json.dumps(expected, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
