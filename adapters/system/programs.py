"""Finding the program that a user names, and stopping it with whatever it has started."""

import asyncio
import os
import shlex
import shutil
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sakshi.pipeline.errors import UsageError

_SHELL_SYNTAX = frozenset({"|", "&&", "||", ";", ">", "<", "2>", "2>&1"})


def words_of(command: Sequence[str], key: str) -> list[str]:
    """A command of one item is split as a shell would split it."""
    try:
        words = shlex.split(command[0]) if len(command) == 1 else list(command)
    except ValueError:
        raise UsageError(f"{key} has a quote that is not closed.") from None
    if not words or any("\0" in word for word in words):
        raise UsageError(f"{key} is empty, or holds a NUL character.")
    if len(command) == 1 and not _SHELL_SYNTAX.isdisjoint(words):
        raise UsageError(f"{key} is not run by a shell. Write [sh, -c, '...'].")
    return words


def located(
    words: Sequence[str], key: str, folder: Path = Path(), environ: Mapping[str, str] = os.environ
) -> list[str]:
    """With the program's full path."""
    named = str(folder.absolute() / words[0]) if {"/", os.sep} & {*words[0]} else words[0]
    if (program := shutil.which(named, path=environ.get("PATH"))) is None:
        if "=" in words[0] or len(words[0].split()) > 1:  # it may hold a secret
            raise UsageError(
                f"{key} is not a program. Pass each word as a separate argument. "
                "To set a variable, begin with `env NAME=VALUE`."
            )
        raise UsageError(f"{key}: {words[0][:100]!r} is not a program that can be run.")
    return [str(Path(program).absolute()), *words[1:]]


def signal_group(leader: int, number: int) -> bool:
    """Whether any process was left to signal. The leader must have its own session."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(leader, number)
            return True
    return False


def stop(process: asyncio.subprocess.Process, *, gently: bool = False) -> None:
    if sys.platform != "win32":
        signal_group(process.pid, signal.SIGTERM if gently else signal.SIGKILL)
    else:
        with suppress(OSError):
            process.kill()
