"""Telling the verifier's small install, from verifier/setup.py, from the whole one."""

from functools import cache
from importlib.util import find_spec

from sakshi.pipeline.errors import UsageError


@cache
def is_whole() -> bool:
    return find_spec("sakshi.adapters.agent") is not None


def require_whole(what: str) -> None:
    if not is_whole():
        raise UsageError(
            f"{what} needs all of sakshi, and only its verifier is installed. Run `pip install .` "
            "in a clone of sakshi."
        )
