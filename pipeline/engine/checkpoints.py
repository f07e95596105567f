"""The caches of layers that forget: those with a window, and recurrent ones.

Such a layer keeps only what its next token needs, so a sequence cannot go on from just any page
of another. It goes on from a checkpoint: the end of a page at which the window's pages and the
recurrent state are both still kept. A sequence leaves one near the end of its prompt, one where
it parted from an earlier sequence, and one at its last full page. The first and the last are held
until its conversation's next turn has ended.
"""

import operator
from collections.abc import Sequence
from functools import partial

from sakshi.pipeline.engine.abi import PAGE, UNSETTLED, Prepared, prepared
from sakshi.pipeline.engine.conversations import CONVERSATIONS, OPENING, Conversations, Held, Turn
from sakshi.pipeline.engine.kv_pages import Pages, PageTable, page_name, pages_for
from sakshi.pipeline.engine.shape import Shape
from sakshi.pipeline.engine.workspace import KvCache, Memory, States, StateUse, TokenSpan

_LEAST_SEQUENCES = 8
"""So many may always run together, however large their windows and states."""
_MOST_STATES = 5
"""That a sequence holds in one pass: the one before, the one after, and three checkpoints."""


class Cache:
    """A model's three pools: of pages, of pages for windows, and of recurrent states."""

    def __init__(self, shape: Shape, rows: int, most_bytes: int, idle_bytes: int) -> None:
        self.pages = Pages(partial(KvCache.of, shape, False), 1, most_bytes, idle_bytes)
        self.windows = Pages(partial(KvCache.of, shape, True), 1, most_bytes, idle_bytes)
        self.states = Pages(partial(States.of, shape), 0, most_bytes, idle_bytes)
        self.window, self.recurrent = shape.longest_window(), bool(shape.recurrent())
        each = pages_for(self.window + rows + UNSETTLED) + 2
        room = [self.windows.budget // each] * bool(self.window)
        room += [self.states.budget // 2] * self.recurrent
        self.most_sequences = max(min(room, default=2**32), _LEAST_SEQUENCES)
        self.pages.allow(pages_for(shape.context), 0)
        held = self.most_sequences + 2 * CONVERSATIONS  # checkpoints that cannot be evicted
        self.windows.allow(self.most_sequences * each + held * pages_for(self.window), 2 * each)
        self.states.allow(self.most_sequences * _MOST_STATES + held, _LEAST_SEQUENCES)
        self.conversations = Conversations()
        self._pools: tuple[object, ...] = (None,)
        self._memory = prepared(())
        self.coming: dict[bytes, int] = {}
        """The checkpoints' states that the pass being planned will write."""
        self.after_pass: list[int] = []
        """The states to release once it has run."""

    @property
    def memory(self) -> Prepared:
        """A `Memory`. It changes only when a pool grows."""
        now = self.pages.memory, self.windows.memory, self.states.memory
        if not all(map(operator.is_, now, self._pools)):
            self._pools, self._memory = now, prepared(Memory(now[:2], now[2]))
        return self._memory

    def table(self, tokens: list[int]) -> PageTable:
        forgets = self.window or self.recurrent
        return _CheckpointTable(self, tokens) if forgets else PageTable(self.pages, tokens)

    def finish_pass(self) -> None:
        for name, slot in self.coming.items():
            self.states.publish(name, slot)
        self.states.release(self.after_pass)
        self.coming, self.after_pass = {}, []


class _CheckpointTable(PageTable):
    """Checkpoints are counted in pages."""

    def __init__(self, cache: Cache, tokens: list[int]) -> None:
        super().__init__(cache.pages, tokens)
        self._cache, self._names = cache, [bytes(32)]
        self._window: list[int] = []
        self._passed = 0  # the window's pages that are no longer held
        self._slot, self._taken, self._shared = -1, 0, False
        self._started = self._parted = self._prompt_end = self._latest = 0
        self._prompt = 0  # its length, once any of it is fed
        self._held: Held = []  # the checkpoint near the prompt's end

    def skip(self, end: int) -> None:
        cache, known = self._cache, self._full
        while (known + 1) * PAGE <= end and cache.pages.has(self._name_of(known + 1)):
            known += 1
        ahead = range(known, self._full, -1)
        self.waits = any(self._name_of(count) in cache.coming for count in ahead)
        if ahead:
            self._parted = known
        if count := next(filter(self._is_kept, ahead), 0):
            self._forget()
            super().skip(count * PAGE)
            self._started = count
            if cache.window:
                self._passed = self._first_seen(count * PAGE)
                self._window = [0] * self._passed
                self._window += [cache.windows.held(name) for name in self._window_names(count)]
            if cache.recurrent:
                self._slot = cache.states.held(self._name_of(count))
                self._taken, self._shared = count * PAGE, True

    def feed(self, end: int, first_wanted: int, draft: Sequence[int] = ()) -> TokenSpan:
        certain = len(self._tokens)
        if not self._prompt:
            self._prompt = first_wanted + 1
            self._prompt_end = max(first_wanted - OPENING, 0) // PAGE
        if self._cache.window:
            self._slide(self._first_seen(min(self.fed, certain - 1) // PAGE * PAGE))
            lacking = range(len(self._window), pages_for(end))
            self._window += [self._cache.windows.take() for _ in lacking]
        span = super().feed(end, first_wanted, draft)._replace(window_table=self._window)
        return span._replace(state=self._use(min(end, certain))) if self._cache.recurrent else span

    def settle(self) -> None:
        super().settle()
        self._held = self._held or self._hold(self._prompt_end)

    def end(self) -> None:
        """A page that is partly filled is no checkpoint, so it gets no name."""

    def release(self) -> None:
        self.settle()
        last = self._taken // PAGE if self._cache.recurrent else self._full
        if self._prompt and (held := self._held + self._hold(last)):
            self._cache.conversations.add(Turn(list(self._tokens), self._prompt, held))
        super().release()
        self._forget()

    def _hold(self, count: int) -> Held:
        """The pages of a checkpoint, or none if it is not kept."""
        cache = self._cache
        if not 0 < count <= self._full or not self._is_kept(count):
            return []
        held: Held = []
        if cache.recurrent:
            held.append((cache.states, cache.states.held(self._name_of(count))))
        if cache.window:
            held += [(cache.windows, cache.windows.held(n)) for n in self._window_names(count)]
        return held

    def _is_kept(self, count: int) -> bool:
        cache = self._cache
        if cache.recurrent and not cache.states.has(self._name_of(count)):
            return False
        return not cache.window or all(map(cache.windows.has, self._window_names(count)))

    def _slide(self, first: int) -> None:
        """Release the window's pages before the first. Those of no checkpoint are reused first."""
        for index in range(self._passed, first):
            lasting = (self._started, self._parted, self._prompt_end)
            useful = any(self._first_seen(count * PAGE) <= index < count for count in lasting)
            self._cache.windows.release([self._window[index]], useful)
        self._passed = max(self._passed, first)

    def _use(self, settled: int) -> StateUse:
        """Plan for the state to take in the tokens up to `settled`, and to leave checkpoints."""
        cache, slot, taken = self._cache, self._slot, self._taken
        if settled == taken:
            return StateUse(slot, taken, [(settled, slot)])
        if self._shared:
            cache.after_pass.append(slot)
        if self._shared or slot < 0:
            self._slot = cache.states.take()
        self._taken, self._shared, saves = settled, False, []
        for count in sorted({self._parted, self._prompt_end, settled // PAGE}):
            if not taken < count * PAGE <= settled:
                continue
            if (name := self._name_of(count)) in cache.coming or cache.states.has(name):
                continue
            self._supersede(count)
            if count * PAGE == settled:
                cache.coming[name], self._shared = self._slot, True
            else:
                cache.coming[name] = other = cache.states.take()
                cache.after_pass.append(other)
                saves.append((count * PAGE, other))
        return StateUse(slot, taken, [*saves, (settled, self._slot)])

    def _supersede(self, count: int) -> None:
        """The checkpoint at the last full page moves on, and leaves none behind."""
        if self._latest:
            self._cache.states.discard(self._name_of(self._latest))
        self._latest = 0 if count in (self._parted, self._prompt_end) else count

    def _forget(self) -> None:
        self._cut_window(0)
        self._cache.states.release([self._slot] if self._slot >= 0 else [])
        self._slot, self._latest = -1, 0

    def _publish(self, end: int) -> None:
        before = self._full
        super()._publish(end)
        for index in range(before, self._full if self._cache.window else 0):
            self._cache.windows.publish(self._name_of(index + 1), self._window[index])

    def _cut(self, count: int) -> None:
        super()._cut(count)
        self._cut_window(count)

    def _cut_window(self, count: int) -> None:
        self._cache.windows.release(self._window[max(count, self._passed) :])
        del self._window[count:]

    def _first_seen(self, position: int) -> int:
        """The first page in the window of a token at this position."""
        return max(position + 1 - self._cache.window, 0) // PAGE

    def _window_names(self, count: int) -> list[bytes]:
        self._name_of(count)
        return self._names[self._first_seen(count * PAGE) + 1 : count + 1]

    def _name_of(self, count: int) -> bytes:
        """The name of the last of so many pages."""
        for index in range(len(self._names) - 1, count):
            tokens = self._tokens[index * PAGE : (index + 1) * PAGE]
            self._names.append(page_name(self._names[-1], tokens))
        return self._names[count]
