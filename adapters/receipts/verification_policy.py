"""What a user asks of evidence, from the words and files that they give."""

import os
from collections.abc import Iterable
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import cast, get_args

from sakshi.adapters.keys.keyring import home_trust
from sakshi.adapters.keys.trust_file import read_trust
from sakshi.adapters.receipts.challenges import read_challenge
from sakshi.adapters.receipts.timestamps import read_roots, read_stamp
from sakshi.adapters.system.clock import now
from sakshi.adapters.system.files import read_text
from sakshi.adapters.system.program_hash import Name
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.store.checkpoint import FAMILY, open_checkpoints
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.verify.audit import Checkpoints
from sakshi.pipeline.verify.trust import Trust
from sakshi.pipeline.verify.verdict import Requirement, VerificationPolicy

Names = Name | Iterable[Name]


def verification_policy_of(
    trust: Names | None,
    integrity_only: bool = False,
    require: str | Iterable[str] = (),
    timestamp_root: Names = (),
    countersigned_by: Names = (),
    challenge: Name | None = None,
) -> VerificationPolicy:
    """Keys that are given replace those that the home trusts, but not its revocations."""
    listed = [require] if isinstance(require, str) else require
    required = tuple(name.strip() for item in listed for name in item.split(","))
    for name in required:
        if name not in get_args(Requirement):
            raise UsageError(f"Cannot require {name!r}: use derived, contained or passed.")
    roots = [root for path in each_of(timestamp_root) for root in read_roots(Path(path))]
    home = home_trust()
    return VerificationPolicy(
        home if trust is None else trust_in(trust) | Trust(revoked=home.revoked),
        partial(read_stamp, roots),
        pinned=trust is not None,
        integrity_only=integrity_only,
        require=cast(tuple[Requirement, ...], required),
        timestamped=bool(roots),
        countersigners=tuple(map(read_trust, each_of(countersigned_by))),
        now=now(),
        challenge=None if challenge is None else read_challenge(os.fspath(challenge)),
    )


def trust_in(given: Names) -> Trust:
    return reduce(or_, map(read_trust, each_of(given)), Trust())


def each_of(given: Names) -> list[str]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(name) for name in listed]


def read_checkpoints(given: Iterable[str]) -> Checkpoints:
    """Each is a file of checkpoints, or one itself."""
    found = []
    for each in given:
        is_text = each.strip().startswith(FAMILY) and ":" in each
        try:
            found += open_checkpoints(each if is_text else read_text(Path(each), "checkpoint file"))
        except Violation as violation:
            where = "that you gave" if is_text else f"in {each}"
            raise UsageError(f"Cannot use the checkpoint {where}: {violation.detail}.") from None
    return found
