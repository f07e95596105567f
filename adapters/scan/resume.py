"""Picking up an unfinished scan, from the store or from its receipt alone."""

from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec.structs import asdict, replace
from nacl.signing import SigningKey

from sakshi.adapters.keys.keyring import own_keys
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.log.sources import in_file, in_store, read_intact
from sakshi.adapters.receipts.importing import import_run
from sakshi.adapters.scan.attempts import abandon, scan_of
from sakshi.adapters.scan.plan import Plan
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.run import RunAdopted
from sakshi.pipeline.events.scan import ScanResumed
from sakshi.pipeline.events.search import SearchPlanned
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.stages.scan.search.state import Search
from sakshi.pipeline.store.names import title_of
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.verify.log import Intact
from sakshi.pipeline.views.scan.about import read_about

_PLAN_PARTS = {
    "rules": "the version of sakshi's rules",
    "cases": "the list of cases",
    "trials": "--trials",
    "retries": "max_retries",
    "fail_on": "fail_on",
    "judge": "--judge",
    "vouched": "accepts_system, accepts_history, accepts_tools or whole_messages",
    "informed_judge": "judge.sees_secrets",
    "shows_reasoning": "hides_reasoning",
    "application": "the target",
    "skip_inapplicable": "skip_inapplicable",
    "accepted": "scan.accept",
    "justifications": "scan.accept",
    "own_tools": "the list of the application's tools",
    "script": "the text of a case",
    "secrets": "target.secrets",
}


def reopen(
    store: Store, key: SigningKey, receipt: Path, plan: Plan, redacted: Collection[str]
) -> Recorder:
    """The run behind `receipt`, ready to go on. The store may be further along than the file."""
    if not receipt.exists():
        raise UsageError(f"There is no scan to resume: {receipt} does not exist. Check --out.")
    with in_file(receipt) as source:
        intact = read_intact(source, str(receipt))
        _check_unchanged(intact.run, plan, receipt)
        import_run(store, key, source, intact)
    name = f"{title_of(intact.lifecycle.id)} in the store"
    stored = read_intact(in_store(store, intact.lifecycle.id), name)
    if is_erased(stored.run):
        raise UsageError(f"Cannot resume: {name} has had its plan erased. Scan afresh.")
    _check_unchanged(stored.run, plan, receipt)  # it knows the secrets that the receipt withholds
    recorder = Recorder(store, key, stored.run, redacted)
    if not stored.run.closed:
        take_up(recorder, stored, plan)
    return recorder


def _check_unchanged(run: RunState, plan: Plan, receipt: Path) -> None:
    for change in changes(run, plan):
        raise UsageError(
            f"Cannot resume: {change} differs from the scan in {receipt}. Use the same config "
            "and options, or scan afresh without --resume."
        )


def take_up(recorder: Recorder, stored: Intact, plan: Plan) -> None:
    """Record that a stored scan goes on, under a plan in which `changes` finds none."""
    recorder.claim()
    if stored.signed.signer not in own_keys():
        recorder.append(RunAdopted(stored.signed))
    for position in scan_of(recorder).attempts:
        abandon(recorder, position)
    if all(model.preamble is None for model in stored.run.calls.models.values()):
        recorder.append(plan.declared)  # grading and masking both need the system prompt
    recorder.append(ScanResumed(plan.planned.script, plan.planned.secrets))
    if (search := scan_of(recorder).search) and plan.search and search.playbook is None:
        recorder.append(replace(search.plan, playbook=plan.search.playbook))


def is_erased(run: RunState) -> bool:
    assert run.scan is not None
    plan = run.scan.plan
    lacks_seed = plan.seed is None and not run.closed
    lacks_seed |= not run.closed and None in (run.scan.search.proposals if run.scan.search else ())
    return lacks_seed or plan.setup is None or run.calls.models[plan.model].identity is None


def _search_differs(before: Search | None, now: SearchPlanned | None) -> bool:
    if before is None or now is None:
        return before is not None or now is not None
    same = before.plan == replace(now, seed=before.plan.seed, playbook=None)
    return not same or before.playbook not in (None, now.playbook)


def changes(run: RunState, plan: Plan) -> Iterator[str]:
    if run.scan is None or run.scan.plan.setup is None or plan.planned.setup is None:
        raise UsageError("Cannot resume: that receipt is not one that `sakshi scan` wrote.")
    before, declared = run.scan.plan, run.calls.models[run.scan.plan.model]
    ours, theirs = plan.declared.identity, declared.identity
    if ours and theirs and ours.preamble_sha256 != theirs.preamble_sha256:
        yield "the system prompt"
    if (declared.exact, theirs) != (plan.declared.exact, ours):
        yield "the target"
    for part, name in _PLAN_PARTS.items():
        if getattr(before, part) not in (None, getattr(plan.planned, part)):
            yield name
    if run.scan.plan.setup.case_digests != plan.planned.setup.case_digests:
        yield "the text of a case"
    for name, value in asdict(plan.planned.setup.sampling).items():
        if getattr(run.scan.plan.setup.sampling, name) != value:
            yield name
    if run.scan.policy != (plan.policy and plan.policy.event):
        yield "the policy"
    if run.scan.challenge != (plan.challenge and plan.challenge.id):
        yield "--challenge"
    if _search_differs(run.scan.search, plan.search):
        yield "--search, or what it is told of the target,"
    about = read_about(run.scan.plan.setup.about, run.scan)
    for name in sorted(about.settings.keys() | plan.about.settings.keys()):
        if about.settings.get(name) != plan.about.settings.get(name):
            yield name
    if about.redacted != plan.about.redacted:
        yield "--redact"
    if about.prompt_included != plan.about.prompt_included:
        yield "--include-system-prompt"
    if before.seed is None and not run.closed:
        raise UsageError("Cannot resume: the receipt withholds the scan's seed.")
