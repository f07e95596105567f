"""The policy of a running proxy, and which edits of its file are taken up.

Whoever can write the file can change what is enforced. So once there is a sign that a granted tool
could write it, each edit is held back until the operator accepts it with a signal.
"""

import os
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sakshi.adapters.config.policy import SECONDS_IN, LoadedPolicy, make_policy
from sakshi.adapters.proxy.identity import identity
from sakshi.adapters.serving.notes import note_if_read, note_once
from sakshi.adapters.system.files import write_file
from sakshi.adapters.system.home import home_folder
from sakshi.pipeline.errors import SakshiError, UsageError
from sakshi.pipeline.formats.jsonrpc import dump
from sakshi.pipeline.stages.broker.counters import keys_of
from sakshi.pipeline.stages.broker.limits import Limit
from sakshi.pipeline.stages.broker.sources import SPEAKERS

_Version = tuple[int, ...]
ACCEPT_SIGNAL: int | None = getattr(signal, "SIGUSR1", None)  # SIGHUP means that a terminal closed


class PolicyFile:
    def __init__(
        self, path: Path | None, allow: Sequence[str], paths: Sequence[str], *, enforced: bool
    ) -> None:
        """`enforced` comes from the command line alone, so no edit can change it.

        `paths` are the arguments of the servers' commands.
        """
        self.path, self._allow, self._paths, self._enforced = path, allow, paths, enforced
        self._seen = self._version()
        self._handled: _Version | None = self._seen
        self._held_back: _Version | None = None
        self._accepted: _Version | None = None
        self.is_watched = path is not None and path.is_file()  # and not a pipe
        absolute = (path or Path()).absolute()
        self._places = {absolute.resolve(), absolute.parent.resolve() / absolute.name}
        self._names = {dump(place.name)[1:-1].lower() for place in self._places}
        self._exposed: str | None = None  # why a tool may be able to write the file
        # Once a call has named the file, this notes the version in force, for the next start.
        self._note = home_folder() / "proxies" / f"{identity(str(absolute))}.policy"
        self._in_force, self._is_named = dump(self._seen), False
        if enforced and self._noted() not in (None, self._in_force):
            raise UsageError(
                f"{path} has changed since a tool call named it, so a tool may have edited it. "
                f"Read the file, and if the edit is yours, delete {self._note}."
            )
        self.first = self._load()

    def _noted(self) -> bytes | None:
        with suppress(FileNotFoundError):  # another proxy may remove it at any moment
            return self._note.read_bytes() if self._note.is_file() else None
        return None

    def _keep_note(self) -> None:
        try:
            write_file(self._note, [self._in_force])
        except SakshiError as error:
            note_once(f"sakshi: {error}")

    def _share_note(self) -> None:
        """Several proxies may use one file, and one that stops removes the note."""
        if self._is_named:
            if dump(self._seen) == self._in_force and self._noted() is None:
                self._keep_note()
        elif self._enforced and self._noted() is not None:
            self._exposed = self._exposed or "a call through another proxy has named the file"
            self._is_named = True

    def close(self) -> None:
        """Once the servers have stopped, a later edit is not theirs."""
        if self._is_named and dump(self._version()) != self._in_force:
            self._keep_note()
        elif self._noted() == dump(self._version()):
            self._note.unlink(missing_ok=True)

    def _load(self) -> LoadedPolicy:
        return make_policy(self.path, self._allow, enforced=self._enforced)

    def _version(self) -> _Version:
        with suppress(OSError):
            if self.path:
                found = self.path.stat()
                return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return ()

    def now_in_force(self, policy: LoadedPolicy) -> None:
        """Tell the operator what will not work under this policy."""
        roots = ((tool, Limit(fields=fields)) for tool, fields in policy.limits.items())
        if names := [name for tool, root in roots for name in _only_from_words(root, tool)]:
            note_once(
                f"sakshi: a proxy never sees the user's words or the system prompt, so nothing can "
                f"supply {', '.join(names[:8])}. Such calls will be denied or will ask. To let "
                "them run, add a tool's result under `sources`."
            )
        if self.is_watched and self._enforced and not self._exposed:
            self._exposed = next(self._exposures(policy), None)
            if self._exposed:
                note_once(
                    f"sakshi: edits to {self.path} will be held back, because {self._exposed}. "
                    "Move the policy to where no tool can write."
                )

    def _exposures(self, policy: LoadedPolicy) -> Iterator[str]:
        for limit in policy.every_limit:
            denied = limit.not_.folder if limit.not_ else None
            if self._within(limit.folder or ()) - self._within(denied or ()):
                yield "it is in a folder that it lets a tool use"
        if self._within(self._paths):
            yield "the server's command names it, or a folder that holds it"

    def _within(self, folders: Iterable[str]) -> set[Path]:
        real = [os.path.realpath(os.path.expanduser(each)) for each in folders if each]  # noqa: PTH111
        return {place for place in self._places if any(map(place.is_relative_to, real))}

    def notice_call(self, tool: str, arguments: bytes) -> None:
        """A tool may write later than its call, so the suspicion does not pass."""
        if self.is_watched and self._enforced and not self._is_named:
            lowered = arguments.lower()
            if any(name in lowered for name in self._names):
                self._exposed = self._exposed or f"a call to {tool[:80]!r} has named the file"
                self._is_named = True
                self._keep_note()

    def accept(self) -> None:
        """Let the edit that was reported as held back be taken up, and no later one."""
        if self._held_back == self._version():
            self._accepted, self._held_back, self._handled = self._held_back, None, None
        else:
            note_if_read(
                "sakshi: nothing was accepted: the policy is not an edit that is held back."
            )

    def edited(self) -> LoadedPolicy | None:
        """The new policy, once the file is as it was at the last look. Each fault raises once."""
        if not (self.is_watched and self.path):
            return None
        before, self._seen = self._seen, self._version()
        self._share_note()
        if self._seen != before or self._seen == self._handled:
            return None
        if self.path.is_file() and _is_being_written(self.path):
            note_once(f"sakshi: {self.path} will be read once its writer has closed it.")
            return None
        self._handled = self._seen
        if self._exposed and self._seen != self._accepted:
            self._held_back = self._seen
            how = f"run `kill -USR1 {os.getpid()}`" if ACCEPT_SIGNAL else "restart the proxy"
            raise UsageError(
                f"A tool may have edited {self.path}, because {self._exposed}. "
                f"Read the file, and if the edit is yours, {how}."
            )
        if self.path.exists() and not self.path.is_file():  # reading a pipe would never end
            raise UsageError(f"{self.path} is no longer a file.")
        policy = self._load()
        if self._version() != self._seen:
            return None
        self._in_force = dump(self._seen)
        if self._is_named:
            self._keep_note()
        return policy


def new_counts(old: LoadedPolicy, new: LoadedPolicy) -> list[str]:
    """What the new policy counts, and the old one did not count in the same way."""
    kept = {key for rule in old.event.counters for key in keys_of(rule)}
    found = []
    for rule in new.event.counters:
        if rule.kind == "order" and rule.window_s is None:  # it looks at all calls of the run
            continue
        what = "count of calls" if rule.amount is None else f"sum of {rule.amount!r} in calls"
        window = "" if rule.window_s is None else f" per {_duration(rule.window_s)}"
        owner = "a budget" if rule.kind == "budget" else "an order rule"
        for key in (key for key in keys_of(rule) if key not in kept):
            tool = "any tool" if key[1] == "*" else repr(key[1])
            found.append(f"{owner}'s {what} to {tool}{window}")
    if new.shared not in (None, old.shared):
        found.append(f"what this proxy adds to the counts shared as {new.shared!r}")
    return list(dict.fromkeys(found))


def _duration(seconds: int) -> str:
    size, unit = max((size, unit) for unit, size in SECONDS_IN.items() if seconds % size == 0)
    return f"{seconds // size}{unit}"


def _is_being_written(path: Path) -> bool:
    """Half of a policy can be a valid one that lacks its limits. Only Linux can tell us."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease must not end us
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
    return False


def _only_from_words(limit: Limit, name: str) -> Iterator[str]:
    """The arguments that must come from the user or the system prompt, and from nothing else."""
    if limit.from_ and set(limit.from_) <= set(SPEAKERS):
        yield name
    elif limit.links_from and set(limit.links_from) <= set(SPEAKERS):
        yield f"links in {name}"
    shell = limit.shell
    for key, inner in ((limit.fields or {}) | (shell.commands if shell else {})).items():
        yield from _only_from_words(inner, f"{name}.{key}")
    parts = [limit.each, limit.first, limit.as_path, *(limit.all_of or ())]
    for inner in filter(None, parts + ([shell.reads, shell.writes] if shell else [])):
        yield from _only_from_words(inner, name)
    if limit.any_of and all(any(_only_from_words(each, name)) for each in limit.any_of):
        yield name
