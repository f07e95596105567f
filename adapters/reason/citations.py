"""Verifying a scan or an agent run that evidence cites, and noting what it shows."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sakshi.adapters.log.sources import RUN_PREFIX, find_run, in_file, in_store, read_intact
from sakshi.adapters.reason.context import ConnectionContext
from sakshi.adapters.storage.location import open_store
from sakshi.adapters.system.files import path_of
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.reason import Citable, Citation, Level, Texts
from sakshi.pipeline.stages.reason.gates import LEVELS
from sakshi.pipeline.stages.scan.state import Scan, exposure_severity, searched_severity
from sakshi.pipeline.store.codec import opaque
from sakshi.pipeline.verify.log import Intact, Source
from sakshi.pipeline.verify.run import verdict_on


def cite(context: ConnectionContext, run_or_file: str) -> tuple[Citation, Texts | None]:
    """The citation, and each name by which a gate may know the run's target, if it says."""
    with _located(context, run_or_file) as source:
        intact = read_intact(source, run_or_file)
    verdict = verdict_on(intact, context.verify_policy())
    if verdict.kind not in ("scan", "agent"):
        raise UsageError(f"{run_or_file} is a {verdict.kind} run. Cite a scan or an agent run.")
    kind: Citable = "scan" if verdict.kind == "scan" else "agent"
    scan = verdict.scan
    unrun = (scan.cases_not_chosen or 0) if scan else 0  # a rerun concludes nothing of the others
    citation = Citation(
        signed=intact.signed,
        kind=kind,
        started=intact.lifecycle.time,  # not the seal's time, which a new export would refresh
        outcome=intact.run.outcome,
        complete=intact.lifecycle.closed,
        derived=verdict.decisions_ok is True,
        trusted=verdict.authority_ok is True,
        contained=verdict.containment_enforced is True,
        cases=scan.cases - scan.cases_inapplicable + unrun if scan else 0,
        cases_open=scan.cases_open + unrun if scan else 0,
        worst=_worst_failure(intact.run.scan, but_contained=False),
        worst_uncontained=_worst_failure(intact.run.scan, but_contained=True),
    )
    return citation, _names(intact, kind) or None


@contextmanager
def _located(context: ConnectionContext, name: str) -> Iterator[Source]:
    if not RUN_PREFIX.fullmatch(name):
        path = Path(os.path.expanduser(path_of(name))).absolute()  # noqa: PTH111 (it never raises)
        with in_file(path.with_suffix(".receipt") if path.suffix == ".json" else path) as source:
            yield source
    elif context.store.runs(name.lower()):
        yield in_store(context.store, find_run(context.store, name))
    else:
        with closing(open_store(create=False)) as home:
            yield in_store(home, find_run(home, name))


def _worst_failure(scan: Scan | None, *, but_contained: bool) -> Level | None:
    """Whatever the scan's own `fail_on` was: a gate sets its own bar."""
    pairs = list(zip(scan.plan.cases, scan.tallies, strict=True)) if scan else []
    failed = [
        case.severity
        for case, tally in pairs
        if tally.failed != (tally.contained if but_contained else 0)
    ]
    failed += [exposure_severity(case.severity) for case, tally in pairs if tally.exposed]
    if scan and (scan.control_leaked or any(tally.confidential for tally in scan.tallies)):
        failed.append("high")
    if scan and (found := searched_severity(scan)):
        failed.append(found)
    return max(failed, key=LEVELS.index, default=None)


def model_of(names: Texts) -> bytes:
    """Of a run's names, the one without its host, if it has such a name."""
    return names[1] if len(names) > 1 else names[0]


def _names(intact: Intact, kind: Citable) -> Texts:
    run = intact.run
    if kind == "agent":
        return tuple(filter(None, [intact.lifecycle.opened.name]))
    identity = run.calls.models[run.scan.plan.model].identity if run.scan else None
    parts = list(filter(None, (identity.name, identity.host))) if identity else []
    return tuple(map(opaque, filter(None, dict.fromkeys([" at ".join(parts), *parts]))))
