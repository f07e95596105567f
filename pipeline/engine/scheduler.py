"""Continuous batching: which tokens of which replies go into the next pass.

Every reply that is being generated gets a row in every pass, and drafts if they are worth it.
Prompts share the rest. A reply holds cache only for the tokens that it has. If the cache fills,
the newest reply gives up its pages and waits. Reading its tokens again later changes no bit.
"""

from collections import deque
from collections.abc import Callable
from contextlib import nullcontext

from sakshi.pipeline.engine.choosing import choose_tokens
from sakshi.pipeline.engine.drafts import MOST_DRAFTED, Drafter
from sakshi.pipeline.engine.kv_pages import PageTable
from sakshi.pipeline.engine.passes import BatchLimits, Network, Passes, ThreadTeam
from sakshi.pipeline.engine.reply import ActiveReply, NoMemoryError
from sakshi.pipeline.engine.sampler import Sampler
from sakshi.pipeline.engine.workspace import TokenSpan

_CHUNK = 32
"""While others generate, prompts get one or two chunks of each pass, which so stays short."""


class Scheduler:
    """Runs replies to their outcomes, a pass at a time."""

    def __init__(
        self,
        network: Network,
        team: ThreadTeam,
        limits: BatchLimits,
        drafter: Callable[[], Drafter] | None = None,
    ) -> None:
        self._network, self._team, self._limits = network, team, limits
        self._sampler = Sampler(network.code, network.shape.vocabulary)
        self._new_drafter = drafter
        self._passes: Passes | None = None
        self._drafter: Drafter | None = None
        self._waiting: deque[ActiveReply] = deque()
        self._running: dict[ActiveReply, PageTable] = {}  # the oldest first
        self._full = False  # the first that waits did not fit, and no room has come since
        self._shortest_first = False

    def add(self, reply: ActiveReply) -> None:
        self._waiting.append(reply)

    def cancel(self, reply: ActiveReply) -> None:
        if reply in self._running:
            self._drop(reply)
        elif reply in self._waiting:
            self._waiting.remove(reply)
            self._full = False

    def step(self) -> None:
        try:
            if self._passes is None:
                self._drafter = self._new_drafter() if self._new_drafter else None
                self._passes = Passes(self._network, self._team, self._limits)
            self._admit(self._passes)
            if self._running:
                self._run_pass(self._passes)
        except BaseException as error:
            # The pass may be half done, and other threads may still be writing its memory.
            unfinished = [reply for reply in self._running if reply.outcome is None]
            self._waiting.extendleft(reversed(unfinished))
            self._passes, self._drafter, self._running, self._full = None, None, {}, False
            if isinstance(error, MemoryError) and self._waiting:
                longest = max(unfinished or self._waiting, key=lambda reply: len(reply.tokens))
                self._waiting.remove(longest)
                raise NoMemoryError(longest) from None
            raise

    def _admit(self, passes: Passes) -> None:
        """Leave running as many replies as have pages for all their tokens and a draft."""
        for reply, table in self._running.items():
            if table.fed < reply.next_position:
                table.skip(reply.next_position)
                self._full = False  # it may now share pages that were counted twice
        while len(self._running) > 1 and self._spare(passes) < 0:
            self._waiting.appendleft(newest := next(reversed(self._running)))
            self._drop(newest)
            self._full = True
        most = min(self._limits.replies, passes.rows - passes.rows // 4)  # the rest is for prompts
        most = min(most, passes.cache.most_sequences)
        while self._waiting and len(self._running) < most and not self._full:
            reply = self._waiting[0]
            self._running[reply] = table = passes.cache.table(reply.tokens)
            self._waiting.popleft()
            table.skip(reply.next_position)
            if len(self._running) > 1 and self._spare(passes) < len(self._running):
                self._waiting.appendleft(reply)
                self._drop(reply)
                self._full = True

    def _spare(self, passes: Passes) -> int:
        return passes.pages.free - sum(
            table.lacks(min(len(reply.tokens) + MOST_DRAFTED, reply.longest))
            for reply, table in self._running.items()
        )

    def _drop(self, reply: ActiveReply) -> None:
        self._running.pop(reply).release()
        self._full = False
        if self._drafter:
            self._drafter.forget(reply)

    def _run_pass(self, passes: Passes) -> None:
        spans = self._plan(passes.rows)
        batch = list(spans.values())
        with self._drafter.timing(batch) if self._drafter else nullcontext():
            choose_tokens(self._team, self._sampler, spans, passes.run(batch))
        for reply in spans:
            if reply.outcome is None:
                self._running[reply].settle()
            else:
                self._drop(reply)

    def _plan(self, room: int) -> dict[ActiveReply, TokenSpan]:
        writers = [reply for reply in self._running if self._unread(reply) == 1]
        readers = self._readers()
        if writers and readers:
            room = min(room, (-(-len(writers) // _CHUNK) + 1) * _CHUNK)
        room -= len(writers)
        unread = min(room, sum(map(self._unread, readers)))
        drafts = self._drafter.propose(writers, unread, room - unread) if self._drafter else {}
        spans = {}
        for reply in writers:
            draft = drafts.get(reply, [])
            spans[reply] = self._feed(reply, 1 + len(draft), draft)
            room -= len(draft)
        for reply in readers:
            if room > 0:
                self._running[reply].skip(reply.next_position)  # what this very pass computes
            if room > 0 and not self._running[reply].waits:
                spans[reply] = self._feed(reply, min(room, self._unread(reply)), [])
                room -= len(spans[reply].tokens)
        return spans

    def _readers(self) -> list[ActiveReply]:
        """Passes serve the oldest prompt and the shortest in turn, so neither kind starves."""
        readers = [reply for reply in self._running if self._unread(reply) > 1]
        self._shortest_first = not self._shortest_first
        return sorted(readers, key=self._unread) if self._shortest_first else readers

    def _unread(self, reply: ActiveReply) -> int:
        return len(reply.tokens) - self._running[reply].fed

    def _feed(self, reply: ActiveReply, count: int, draft: list[int]) -> TokenSpan:
        table = self._running[reply]
        span = table.feed(table.fed + count, reply.next_position, draft)
        if table.fed == reply.longest and not draft:
            table.end()  # so a conversation's next turn can go on from it in the same pass
        return span
