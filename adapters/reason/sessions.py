"""The sessions in a store: finding one, and keeping up with what other processes write to it."""

import re
from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from returns.result import Failure

from sakshi.adapters.config.lexicon import LEXICON
from sakshi.adapters.log.erasure.feed import ErasureFeed
from sakshi.adapters.log.summaries import summarise
from sakshi.pipeline.errors import EvidenceError, UsageError
from sakshi.pipeline.replay import Problem, RunState, lifecycle_of
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import encode
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import Signed
from sakshi.pipeline.verify.log import head_of, verify_log
from sakshi.pipeline.views.reason.session import SessionView, clipped, session_id

KIND = "reasoning"
_KEPT_FOLDED = 32
_SESSION_ID = re.compile(r"(?:session_)?([0-9a-f]{4,64})")


class OpenedSession(NamedTuple):
    run: RunState
    head: Signed | None  # None if this process wrote it
    feed_position: int  # in the erasure feed, before the session was read


class Sessions:
    def __init__(self, store: Store) -> None:
        self.store, self.erasure_feed = store, ErasureFeed(store)
        self._folded: OrderedDict[bytes, OpenedSession] = OrderedDict()

    def find(self, name: str) -> bytes:
        given = _SESSION_ID.fullmatch(name.strip().lower())
        runs = self.store.runs(given[1]) if given else []
        found = [run for run in runs if run in self._folded or self.may_be_one(run)]
        if len(found) == 1:
            return found[0]
        problem = "Several sessions start with" if found else "There is no session"
        raise UsageError(f"{problem} {clipped(name, 70)!r}. {self.recent()}")

    def may_be_one(self, run: bytes) -> bool:
        """A run whose first event is damaged may have been a session, so it is not hidden."""
        return summarise(self.store, run).kind in (KIND, "unknown")

    def recent(self) -> str:
        summaries = (summarise(self.store, run) for run in self.store.runs())
        latest = islice((summary for summary in summaries if summary.kind == KIND), 5)
        listed = "; ".join(f"{s.id[:12]} ({clipped(s.name, 50)})" for s in latest)
        return f"Recent sessions: {listed}." if listed else "There are no sessions yet."

    def open(self, run: bytes) -> OpenedSession:
        """The session as it now stands. Whatever is new is verified, up to its signed head."""
        try:
            feed_position, known = self.erasure_feed.feed_position(), self._folded.get(run)
            if known and known.feed_position != feed_position:
                self._folded.clear()  # it may hold content that has been erased
            opened = self._caught_up(run, self._folded.get(run), feed_position)
        except Violation as violation:
            raise self._damaged(run, Problem.of(violation, None)) from None
        self.keep(opened)
        return opened

    def view(self, run: bytes) -> SessionView:
        return SessionView(self.open(run).run, LEXICON)

    def keep(self, opened: OpenedSession) -> None:
        run = lifecycle_of(opened.run).id
        self._folded[run] = opened
        self._folded.move_to_end(run)
        if len(self._folded) > _KEPT_FOLDED:
            self._folded.popitem(last=False)

    def _caught_up(
        self, run: bytes, known: OpenedSession | None, feed_position: int
    ) -> OpenedSession:
        stored = self.store.head(run)
        if stored is None:
            raise Violation(Check.SIGNED_PREFIX, "it is no longer in the store")
        head, size = stored
        if known and size == known.run.chain.size and self._is_unchanged(known, head):
            return known
        start = known.run.chain.size if known else 0

        def tail() -> tuple[Signed, Iterator[Entry]]:
            return head, self.store.entries(run, start, size)

        checked = verify_log(tail, after=known.run if known else None)
        if isinstance(checked, Failure):
            raise self._damaged(run, checked.failure().problem)
        intact = checked.unwrap()
        if intact.lifecycle.id != run or intact.lifecycle.opened.kind != KIND:
            raise Violation(Check.SIGNED_PREFIX, "another run is stored under its id")
        return OpenedSession(intact.run, head, feed_position)

    @staticmethod
    def _is_unchanged(known: OpenedSession, head: Signed) -> bool:
        return head == known.head if known.head else head.statement == encode(head_of(known.run))

    @staticmethod
    def _damaged(run: bytes, problem: Problem) -> EvidenceError:
        return EvidenceError(
            f"Session {session_id(run)} is damaged, and was left as it is. {problem} "
            'Other sessions still open, and sessionId "new" starts one.'
        )
