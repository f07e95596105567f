"""One tool call's work on a session. Its events are stored together, or not at all."""

from collections.abc import Sequence
from itertools import filterfalse

from sakshi.adapters.config.lexicon import LEXICON
from sakshi.adapters.log import ledger
from sakshi.adapters.log.erasure.retention import enforce_retention
from sakshi.adapters.log.writer import START, Writer, opening
from sakshi.adapters.reason.context import ConnectionContext
from sakshi.adapters.reason.sessions import KIND, OpenedSession
from sakshi.adapters.system.clock import now
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.ledger import LedgerOpened
from sakshi.pipeline.events.reason import Decided, Joined, Linked, Relation, Required
from sakshi.pipeline.events.run import RunAdopted
from sakshi.pipeline.stages.reason.gates import Lack, blockers, cited_for
from sakshi.pipeline.stages.reason.rules import RULES
from sakshi.pipeline.stages.reason.step import GROUNDS
from sakshi.pipeline.store.codec import opaque, readable
from sakshi.pipeline.views.reason.session import SessionView, clipped


class Draft(SessionView):
    """It reads as the session with its own events added. With no session, adding starts one."""

    def __init__(self, context: ConnectionContext, run: bytes | None) -> None:
        enforce_retention(context.store, context.key)
        sessions = context.sessions
        opened = (
            sessions.open(run)
            if run
            else OpenedSession(START, None, sessions.erasure_feed.feed_position())
        )
        self.before, self._head, self._feed_position = opened
        super().__init__(self.before, LEXICON)
        self.context, self.time = context, now()
        self._writer: Writer | None = None
        self._opener: Writer | None = None  # holds a new session's first record
        self._joined = context.joined.get(self.run_id)

    def add(self, event: Event) -> int:
        self.join(readable(getattr(event, "text", None) or b""))
        position = self._append(event)
        self._close_gates()
        return position

    def add_resting(self, event: Event, rests_on: Sequence[str]) -> int:
        grounds = [self.find(named, "restsOn", GROUNDS) for named in rests_on]
        position = self.add(event)
        for ground in grounds:
            self.link(position, "supported_by", ground)
        return position

    def link(self, source: int, relation: Relation, target: int) -> None:
        self.add(Linked(source, relation, target))

    def join(self, name: str) -> int:
        """Get ready to write, and give the position at which this connection joined."""
        if self._writer is None:
            store, key = self.context.store, self.context.key
            if self.before.lifecycle is None:
                self._opener = Writer(store, key)
                first = opening(KIND, clipped(name, 80), ledger.store_id(store, key))
                self._opener.append(first, self.time)
                self.run = self._opener.run
            self._writer = Writer(store, key, self.run)
            if self._head and self._head.signer not in self.context.own:
                self._append(RunAdopted(self._head))
            self._close_gates()
        if self._joined is None:
            self._joined = self._append(Joined(opaque(self.context.client)))
        return self._joined

    def try_commit(self) -> bool:
        """False if another process wrote first, and the call must be decided again."""
        if self._writer is None:
            return True
        if self._opener:  # in this order, no crash leaves the ledger and the store at odds
            self._opener.try_commit(self.run_id, sync=False)
            ledger.note(self.context.store, self.context.key, LedgerOpened(self.run_id, KIND, ()))
        if not self._writer.try_commit(self.run_id, sync=True):
            return False
        self.context.joined[self.run_id] = self.join("")
        self.context.sessions.keep(OpenedSession(self.run, None, self._feed_position))
        return True

    def untrusted_signers(self) -> list[bytes]:
        """The keys that this home does not trust, on whose word part of the session rests."""
        signers = self.run.lifecycle.earlier_signers if self.run.lifecycle else []
        signers += [self._head.signer] if self._head else []
        if not (others := set(signers) and set(signers) - self.context.own):
            return []
        return sorted(filterfalse(self.context.verify_policy().trust.accepts, others))

    def blockers(self, gate: int, time: int) -> list[tuple[int, Lack]]:
        """The log says who was trusted when a run was cited. Only this home knows who is now."""
        found = super().blockers(gate, time)
        for at in self.graph.requirements.get(gate, ()):
            cited = self.graph.at(at, Required).demand and cited_for(self.graph, at)
            if cited and cited[1].trusted:
                signer = cited[1].signed.signer
                if self.untrusted_signers() or not self.context.verify_policy().trust.accepts(
                    signer
                ):
                    found.append((at, "untrusted"))
        return found

    def _close_gates(self) -> None:
        while gates := self.graph.closing or self._open_by_older_rules():
            for gate in sorted(gates):
                self._append(Decided(RULES, gate, False))

    def _open_by_older_rules(self) -> frozenset[int]:
        """The fold closes no gate by the newest rules until some event has named them."""
        if self.run.graph.rules == RULES or not self.graph.against:
            return frozenset()
        return frozenset(at for at in self.graph.open if blockers(self.graph, at, self.time))

    def _append(self, event: Event) -> int:
        assert self._writer is not None
        position = self._writer.append(event, self.time)
        self.run = self._writer.run
        return position
