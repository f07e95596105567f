"""What a user asks of evidence, from the words and files that they give."""

import os
from collections.abc import Iterable
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import cast, get_args

from sakshi.adapters.agent.program import Name
from sakshi.adapters.keys import home_trust
from sakshi.adapters.timestamps import read_roots, read_stamp
from sakshi.adapters.trust_file import read_trust
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.trust import Trust
from sakshi.pipeline.verdict import Demands, Requirement

Names = Name | Iterable[Name]


def demands_of(
    trust: Names | None,
    integrity_only: bool = False,
    require: str | Iterable[str] = (),
    timestamp_root: Names = (),
    countersigned_by: Names = (),
) -> Demands:
    """Keys that are given replace those that the home trusts, but not its revocations."""
    listed = [require] if isinstance(require, str) else require
    required = tuple(name.strip() for item in listed for name in item.split(","))
    for name in required:
        if name not in get_args(Requirement):
            raise UsageError(f"Cannot require {name!r}: use derived, contained or passed.")
    roots = [root for path in each_of(timestamp_root) for root in read_roots(Path(path))]
    home = home_trust()
    return Demands(
        home if trust is None else trust_in(trust) | Trust(revoked=home.revoked),
        partial(read_stamp, roots),
        pinned=trust is not None,
        integrity_only=integrity_only,
        require=cast(tuple[Requirement, ...], required),
        timestamped=bool(roots),
        countersigners=tuple(map(read_trust, each_of(countersigned_by))),
    )


def trust_in(given: Names) -> Trust:
    return reduce(or_, map(read_trust, each_of(given)), Trust())


def each_of(given: Names) -> list[str]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(name) for name in listed]
