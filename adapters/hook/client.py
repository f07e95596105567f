"""One call of `sakshi hook`: read the host's event, pass it to the session's server, and answer.

A host runs the tool if its hook crashes or is late, so every way out of here is an answer. This
runs twice for each tool call, so it loads neither click nor the log.
"""

import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sakshi.adapters.hook.channel import HookReply, Request, exchange, failure
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.hooks import HOSTS, HookEvent, Kind, answer, kind_of, read_event
from sakshi.pipeline.strict_json import strictly
from sakshi.pipeline.text.escaping import escape_controls

BLOCK = 2  # the exit code at which every host stops, and shows what is on stderr
MAX_INPUT = 64 << 20
# Together these stay under 60 seconds, the shortest timeout that a host has by default.
WAIT_S, WORK_S = 20, 30
MAX_WAIT_S = 3600
_USAGE = f"Use: sakshi hook {{{'|'.join(HOSTS)}}} --policy FILE [--wait SECONDS] [--watch]."


class _Options(NamedTuple):
    policy: str
    wait_s: int
    watch: bool


def run(words: Sequence[str]) -> int:
    """Give the exit code. `words` follow `sakshi hook`."""
    host = next((word for word in words if word in HOSTS), "")
    kind: Kind | None = None
    try:
        _give_up_after(WORK_S)
        if not host:
            raise UsageError(f"It names no host. {_USAGE}")
        if sys.stdin.isatty():
            raise UsageError(f"A coding agent runs this. `sakshi config {host} --hook` sets it up.")
        try:
            payload = _read_input()
            if (kind := kind_of(host, payload)) is None:
                return 0
            event = read_event(host, kind, payload)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"Its input is not an event of the host's: {error}.") from None
        options = _options([*words[: (at := words.index(host))], *words[at + 1 :]])
        _give_up_after(WORK_S + options.wait_s)
        reply = exchange(_request(host, options, event))
    except BaseException as error:
        reply = failure(error)
    finally:
        _give_up_after(0)
    return _answer(host, kind, reply)


def _answer(host: str, kind: Kind | None, reply: HookReply) -> int:
    if reply.decision == "pass":
        return 0
    reason = escape_controls(reply.reason)
    if host and kind in ("call", None):
        decided = answer(host, "ask" if reply.decision == "ask" else "deny", reason)
        with suppress(OSError, ValueError):
            print(json.dumps(decided), file=sys.stdout or sys.stderr, flush=True)
            if kind and sys.stdout:
                return 0
    print(reason, file=sys.stderr, flush=True)
    return BLOCK


def _read_input() -> Any:
    if len(data := sys.stdin.buffer.read(MAX_INPUT + 1)) > MAX_INPUT:
        raise ValueError(f"it is over {MAX_INPUT >> 20} MiB")
    return strictly(data.decode("utf-8-sig"))


def _options(words: list[str]) -> _Options:
    given: dict[str, str] = {}
    while words:
        flag, has_value, value = words.pop(0).partition("=")
        if flag not in ("--policy", "--wait", "--watch") or flag in given:
            raise UsageError(f"{flag[:80]!r} is not one of its flags, or is repeated. {_USAGE}")
        if flag == "--watch" and has_value:
            raise UsageError("--watch takes no value.")
        given[flag] = value if has_value or flag == "--watch" or not words else words.pop(0)
    if not given.get("--policy"):
        raise UsageError(f"It has no policy. {_USAGE}")
    wait = given.get("--wait", str(WAIT_S))
    if not (wait.isascii() and wait.isdigit() and int(wait[:9]) <= MAX_WAIT_S):
        raise UsageError(f"--wait takes a whole number of seconds, up to {MAX_WAIT_S}.")
    return _Options(given["--policy"], int(wait), "--watch" in given)


def _request(host: str, options: _Options, event: HookEvent) -> Request:
    # Claude Code runs a hook wherever its model last went with `cd`.
    named = os.environ.get("CLAUDE_PROJECT_DIR") if host == "claude-code" else None
    project = Path(named or ".").resolve()
    if any(os.environ.get(each.shell_variable) for each in HOSTS.values()):
        # Another agent started this session, and so wrote its prompts.
        event = event._replace(user_text="", other_text=event.user_text + event.other_text)
    policy = project / Path(options.policy).expanduser()
    return Request(host, str(policy), options.watch, str(project), options.wait_s, event)


def _give_up_after(seconds: int) -> None:
    """With 0, nothing interrupts the answer."""

    def stop(number: int, _: object) -> None:
        if seconds:
            raise UsageError(f"It was stopped, or had no decision after {seconds} seconds.")

    if sys.platform == "win32":
        return
    for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    signal.alarm(seconds)
