"""Verifying a receipt or a stored run."""

import os
from collections.abc import Callable, Iterable
from typing import cast, get_args

from msgspec.structs import replace
from returns.result import Success

from sakshi.adapters.agent.program import Name, Program, program_hash
from sakshi.adapters.keys import own_keys, trusted_keys
from sakshi.adapters.sources import disclosure_in, locate
from sakshi.adapters.vitnify.reading import is_json, judge_file
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.examine import examine
from sakshi.pipeline.verdict import (
    Demands,
    Recomputed,
    Requirement,
    Verdict,
    held_to,
    judge,
    judge_disclosure,
)


def verify(
    run_or_file: Name,
    *,
    trust: Name | Iterable[Name] | None = None,
    integrity_only: bool = False,
    require: str | Iterable[str] = (),
    program: Program | None = None,
    recompute: bool = False,
    model: Name | None = None,
    threads: int | None = None,
    progress: Callable[[str], None] = lambda note: None,
) -> Verdict:
    """Check a receipt file, ours or in the vitnify receipt format, or a run in the store by its id.

    `trust` holds public keys in hex, or files of them. Without it, only this home's key is trusted.
    `require` names more that must hold: "derived", "contained" or "passed". `program` is the
    source that the run must be bound to. `recompute` runs the recorded calls
    through the exact engine again, with `model` in place of the recorded name.

    A bad receipt gives a false verdict. Only bad arguments raise.
    """
    demands = demands_of(trust, integrity_only, require)
    if model is not None and not recompute:
        raise UsageError("A model is used only to recompute: add --recompute.")
    if is_json(run_or_file):
        return judge_file(run_or_file, demands, program, recompute)
    if program is not None:
        demands = replace(demands, program=program_hash(program))
    if (data := disclosure_in(run_or_file)) is not None:
        verdict = judge_disclosure(data, demands)
        alone = Recomputed(obstacle="one event is not enough to recompute from.")
        return held_to(verdict, demands, alone) if recompute and verdict.integrity_ok else verdict
    with locate(run_or_file) as source:
        examined = examine(source)
        if not recompute or not isinstance(examined, Success):
            return judge(examined, demands)
        from sakshi.adapters.recompute import recompute_run

        name = None if model is None else os.fspath(model)
        recomputed = recompute_run(source, examined.unwrap(), name, threads, progress)
        return judge(examined, demands, recomputed)


def demands_of(
    trust: Name | Iterable[Name] | None,
    integrity_only: bool = False,
    require: str | Iterable[str] = (),
) -> Demands:
    listed = [require] if isinstance(require, str) else require
    names = tuple(name.strip() for item in listed for name in item.split(","))
    for name in names:
        if name not in get_args(Requirement):
            raise UsageError(f"Cannot require {name!r}: use derived, contained or passed.")
    required = cast(tuple[Requirement, ...], names)
    if trust is None:
        return Demands(own_keys(), False, integrity_only, required)
    given = [trust] if isinstance(trust, str | os.PathLike) else trust
    keys = {key for item in given for key in trusted_keys(os.fspath(item))}
    return Demands(keys, True, integrity_only, required)
