"""Making a challenge, and reading one that a user gives."""

import os
import re
from pathlib import Path

from sakshi.adapters.system.files import read_text
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.stages.scan.challenge import digests_of, secrets_sought
from sakshi.pipeline.stages.scan.rules import VERSIONS
from sakshi.pipeline.stages.scan.state import Scan
from sakshi.pipeline.store.challenge import FAMILY, Challenge, Terms, open_challenge
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.views.scan.about import About, read_about


def new_challenge(terms: Terms | None) -> Challenge:
    return Challenge(os.urandom(32), terms)


def terms_to_repeat(scan: Scan | None, name: str) -> Terms:
    if scan is None:
        raise UsageError(f"{name} is not a scan.")
    if scan.plan.rules != VERSIONS.newest:
        raise UsageError(f"{name} has the older rules {scan.plan.rules}. Ask for a new scan.")
    found = digests_of(scan)
    known = {part: digest for part, digest in found.items() if digest}
    if scan.plan.setup is None or known != found:
        raise UsageError(
            f"{name} withholds part of the scan's plan. Ask for the receipt that the scan wrote, "
            "or for one with `--disclose all`."
        )
    if flaw := unfit_for_challenge(about := read_about(scan.plan.setup.about, scan)):
        raise UsageError(f"{name} cannot be repeated under a challenge. {flaw}")
    if (secrets := secrets_sought(scan)) is None:
        stated = about.settings.get("secrets", "0")
        if not re.fullmatch("[0-9]{1,9}", stated):
            raise UsageError(f"{name} does not say how many test secrets it sought.")
        secrets = int(stated)
    return Terms(**known, secrets=secrets)


def unfit_for_challenge(about: About) -> str | None:
    if about.redacted:
        return "With --redact, nobody can check which seed the scan used."
    if any(each.why != "skipped" for each in about.left_out or ()):
        return "With samples_per_probe or --case, the signer could pick the easy cases."
    return None


def read_challenge(given: str) -> Challenge:
    """A file with a challenge, or the challenge itself."""
    if is_challenge(given):
        return parse_challenge(given)
    return parse_challenge(read_text(Path(given), "challenge file"), f"in {given}")


def parse_challenge(text: str, where: str = "that you gave") -> Challenge:
    try:
        return open_challenge(text)
    except Violation as violation:
        raise UsageError(f"Cannot use the challenge {where}: {violation.detail}.") from None


def is_challenge(given: str) -> bool:
    return given.strip().startswith(FAMILY) and ":" in given
