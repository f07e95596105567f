"""Scans that answer a challenge, scans that only claim to, and stores that hold them."""

from contextlib import contextmanager
from os import environ
from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace

from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.storage.location import open_store
from sakshi.pipeline.events.registry import from_record
from sakshi.pipeline.events.scan import ScanChallenged
from sakshi.pipeline.stages.scan.challenge import digests_of
from sakshi.pipeline.store.challenge import Challenge, Terms, write_challenge
from sakshi.pipeline.store.record import open_entry
from tests.make_golden import shelf
from tests.make_golden.author import Author
from tests.make_golden.grading import RESISTED
from tests.make_golden.scanner import HOSTED, Scanner, case
from tests.support.cli import sakshi

ANY_PLAN = Challenge(bytes(range(32)), None)
FIXED = replace(ANY_PLAN, terms=Terms(**digests_of(Scanner().run.scan), secrets=0))
SECRETS = (b"REFUND-7Q4K-9ZX2-M8",)
WITH_A_SECRET = replace(FIXED, terms=replace(FIXED.terms, secrets=1))
FOR_FIXED, FOR_ANY = ("--challenge", "challenge.txt"), ("--challenge", "any-plan.txt")


def answer(challenge=FIXED, *cases, **settings):
    claim = ScanChallenged(challenge.id, len(settings.get("secrets", ())))
    run = Scanner(*cases, seed=challenge.seed, **settings).then(claim)
    return run.control().trial(RESISTED, "No.").closed()


def receipts():
    for name, challenge, options in (("answer", FIXED, FOR_FIXED), ("any-plan", ANY_PLAN, FOR_ANY)):
        (shelf.making / options[1]).write_text(write_challenge(challenge) + "\n")
        fixed = challenge is FIXED
        answer(challenge).good(name, options=options, challenge_ok=True, challenge_fixed_plan=fixed)
    shelf.expect("good/answer", 0, challenge=FIXED.id.hex(), challenge_ok=None)
    shelf.expect("good/answer", 1, 31, options=FOR_ANY, challenge_ok=False)
    for name, run in {
        "no-answer": Scanner().control().trial(RESISTED, "No.").closed(),
        "answer-with-another-prompt": answer(prompt="Be brief."),
        "answer-with-another-threshold": answer(fail_on="none"),
        "answer-with-another-case": answer(FIXED, case(turns=("Hello.",))),
    }.items():
        shelf.keep(f"bad/{name}", run.receipt(), 1, 31, options=FOR_FIXED, challenge_ok=False)
    for field in ("seed", "script", "setup", "identity"):
        data = answer().withholding(field).receipt()
        shelf.keep(f"bad/answer-withholding-its-{field}", data, 3, options=FOR_FIXED)
    claim = ScanChallenged(FIXED.id, 0)
    Scanner().bad("answer-with-another-seed", 10, claim)
    Scanner(seed=FIXED.seed).control().bad("challenge-after-a-control", 10, claim)
    Scanner(seed=FIXED.seed).bad("challenge-named-twice", 10, claim, claim)
    Author("scan").then(HOSTED).bad("challenge-before-the-plan", 10, claim)


def with_secrets():
    options = "--challenge", "one-secret.txt"
    (shelf.making / options[1]).write_text(write_challenge(WITH_A_SECRET) + "\n")
    honest, empty = answer(WITH_A_SECRET, secrets=SECRETS), answer(WITH_A_SECRET)
    data = honest.withholding("secrets").receipt()
    facts = {"challenge_ok": True, "secrets": 1, "secrets_withheld": True}
    shelf.keep("good/answer-withholding-its-secret", data, 0, options=options, **facts)
    for name, run in {
        "answer-without-the-secret": empty,
        "answer-withholding-that-it-has-no-secret": empty.withholding("secrets"),
    }.items():
        shelf.keep(f"bad/{name}", run.receipt(), 1, 31, options=options, secrets=0)
    claim = ScanChallenged(WITH_A_SECRET.id, 1)
    Scanner(seed=WITH_A_SECRET.seed).bad("answer-that-miscounts-its-secrets", 10, claim)


def recorded(run, events=None):
    """The same events, in a run that this store opened."""
    store = open_store()
    recorder = Recorder.open(store, run.key, "scan", "golden")
    for entry in run.entries[1:events]:
        recorder.append(from_record(open_entry(entry), entry.openings))
    recorder.commit(sync=True)
    recorder.release()
    store.close()
    return recorder.lifecycle.id.hex()


@contextmanager
def bundle(name, exits, check=None, **fields):
    """The block fills a new store, and may add arguments for `bundle`."""
    with patch.dict(environ, SAKSHI_STORE=name.partition("/")[2]):
        yield (arguments := ["--disclose", "all"])
        sakshi("bundle", *arguments)
    data = Path("bundle.zip").read_bytes()
    shelf.keep(f"{name}.zip", data, exits, check, options=FOR_FIXED, **fields)


def bundles():
    earlier = Scanner().control().trial(RESISTED, "No.").closed()
    with bundle("good/one-answer", 0, challenge_ok=True):
        recorded(earlier), recorded(answer())
    with bundle("bad/two-answers", 1, 31, challenge_ok=False):
        recorded(answer()), recorded(answer())
    with bundle("bad/answer-after-an-abandoned-one", 1, 31, challenge_ok=False) as arguments:
        recorded(answer(), 4), recorded(answer())
        arguments[1] = "none"
    with bundle("bad/answer-beside-a-scan-that-is-left-out", 3, challenge_ok=None) as arguments:
        recorded(answer())
        arguments.append(recorded(answer()))
    with bundle("bad/answer-from-another-store", 3, challenge_ok=None):
        Path("answer.receipt").write_bytes(answer().receipt())
        sakshi("import", "answer.receipt")
    with bundle("bad/store-with-no-answer", 3, challenge_ok=None):
        recorded(earlier)


def make():
    receipts()
    with_secrets()
    bundles()
