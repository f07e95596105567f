"""Who holds which page of the key-value cache.

A page is named by all the tokens up to its end. Since batching cannot change a bit, any sequence
that starts with those tokens may use it, now or after its first holder has finished. A full page
is shared. A sequence's last page, if partly filled, is handed on to one other, which goes on
filling it.
"""

import struct
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from blake3 import blake3

from sakshi.pipeline.engine.abi import PAGE
from sakshi.pipeline.engine.workspace import KvCache, States, TokenSpan

_LEAST_SIZE = 32
_Memory = TypeVar("_Memory", KvCache, States)


def pages_for(positions: int) -> int:
    return -(-positions // PAGE)


def page_name(previous: bytes, tokens: Sequence[int]) -> bytes:
    return blake3(previous + struct.pack(f"<{len(tokens)}I", *tokens)).digest()


class Pages(Generic[_Memory]):
    """A pool that grows on demand. The caller takes no more pages than are `free`.

    `make` gives the arrays for so many pages, which they have along the `axis`.
    """

    def __init__(
        self, make: Callable[[int], _Memory], axis: int, most_bytes: int, idle_bytes: int
    ) -> None:
        self.memory: _Memory = make(0)
        self._make: Callable[[int], _Memory] = make
        page_bytes = sum(part.nbytes for part in make(1)) or 2**12  # a name takes memory too
        self._axis = axis
        self._limit = self.budget = most_bytes // page_bytes
        self._most_idle = min(idle_bytes // page_bytes, self.budget)
        self._size = self._used = 0
        self._holders: Counter[int] = Counter()
        self._by_name: dict[bytes, int] = {}
        self._names: dict[int, bytes] = {}
        self._blank: list[int] = []
        self._idle: OrderedDict[int, None] = OrderedDict()  # named and not held, the oldest first

    def allow(self, pages: int, idle: int) -> None:
        """Whatever the budget."""
        self._limit, self._most_idle = max(self._limit, pages), max(self._most_idle, idle)

    @property
    def free(self) -> int:
        return self._limit - self._used + len(self._blank) + len(self._idle)

    def take(self) -> int:
        if self._blank:
            return self._hold(self._blank.pop())
        if self._used == self._limit or len(self._idle) > max(self._most_idle, self._used // 4):
            return self._hold(self._unname(next(iter(self._idle))))
        if self._used == self._size:
            self._grow()
        self._used += 1
        return self._hold(self._used - 1)

    def has(self, name: bytes) -> bool:
        return name in self._by_name

    def held(self, name: bytes) -> int:
        return self._hold(self._by_name[name])

    def share(self, name: bytes) -> int | None:
        return self.held(name) if name in self._by_name else None

    def discard(self, name: bytes) -> None:
        if (page := self.claim(name)) is not None:
            self.release([page])

    def claim(self, name: bytes) -> int | None:
        """A page to write more in, which so loses its name."""
        page = self.share(name)
        return None if page is None else self._unname(page)

    def publish(self, name: bytes, page: int) -> None:
        if self._by_name.setdefault(name, page) == page:
            self._names[page] = name

    def release(self, pages: Iterable[int], useful: bool = True) -> None:
        for page in pages:
            self._holders[page] -= 1
            if self._holders[page] == 0 and page in self._names:
                self._idle[page] = None
                self._idle.move_to_end(page, last=useful)
            elif self._holders[page] == 0:
                self._blank.append(page)

    def _hold(self, page: int) -> int:
        self._idle.pop(page, None)
        self._holders[page] += 1
        return page

    def _unname(self, page: int) -> int:
        del self._by_name[self._names.pop(page)]
        return page

    def _grow(self) -> None:
        """Sizes are counted down from the budget, so at most a quarter of that is ever copied.

        The system gives memory only to the pages that are written. Past the budget, sizes double.
        """
        size, larger = self._size, max(self.budget, _LEAST_SIZE)
        while larger // 4 > max(size, _LEAST_SIZE):
            larger //= 4
        larger = min(larger if larger > size else 2 * size, self._limit)
        memory = self._make(larger)
        for old, new in zip(self.memory, memory, strict=True):
            new.swapaxes(0, self._axis)[:size] = old.swapaxes(0, self._axis)
        self.memory, self._size = memory, larger


class PageTable:
    """One sequence's pages. `tokens` is what is certain of the sequence, and only ever grows.

    A draft is written after the certain tokens, so in pages that have no name yet.
    """

    def __init__(self, pages: Pages[KvCache], tokens: list[int]) -> None:
        self.fed = 0
        """The positions that have keys and values, or will have after the pass being planned."""
        self.waits = False
        """Whether the last `skip` found that it could go further after that pass."""
        self._pages, self._tokens = pages, tokens
        self._table: list[int] = []
        self._draft: Sequence[int] = ()  # the last of the positions fed
        self._full, self._name = 0, bytes(32)  # the pages of certain tokens, and the last's name
        self._ended = False

    def lacks(self, end: int) -> int:
        """The pages that feeding up to `end` would take."""
        return max(0, pages_for(end) - len(self._table))

    def skip(self, end: int) -> None:
        """Pass over the positions before `end` that another sequence has computed."""
        while (self._full + 1) * PAGE <= end:
            name = self._next_name()
            if (page := self._pages.share(name)) is None:
                break
            self._cut(self._full)
            self._table.append(page)
            self._full, self._name, self.fed = self._full + 1, name, (self._full + 1) * PAGE
        for filled in range(min(end, self._full * PAGE + PAGE - 1), self.fed, -1):
            if (page := self._pages.claim(self._up_to(filled))) is not None:
                self._cut(self._full)
                self._table.append(page)
                self.fed = filled
                break

    def feed(self, end: int, first_wanted: int, draft: Sequence[int] = ()) -> TokenSpan:
        """Give pages to the tokens, and then the draft, up to the position `end`.

        A page is shared as soon as it is planned: a pass stores a layer's keys before any is read.
        """
        start, certain = self.fed, len(self._tokens)
        self._table += [self._pages.take() for _ in range(self.lacks(end))]
        self.fed, self._draft = end, draft[: max(0, end - certain)]
        self._publish(min(end, certain))
        tokens = [*self._tokens[start:end], *self._draft[max(0, start - certain) :]]
        return TokenSpan(tokens, start, self._table, max(0, end - max(start, first_wanted)))

    def settle(self) -> None:
        """Keep as much of the draft as has since become certain, and drop the rest."""
        if draft := self._draft:
            self.fed, self._draft = self.fed - len(draft), ()
            self.fed += agreed(draft, self._tokens[self.fed : self.fed + len(draft)])
            self._cut(pages_for(self.fed))
            self._publish(self.fed)

    def end(self) -> None:
        """Nothing more will be fed, so another sequence may go on in the last page."""
        if self.fed % PAGE and not self._ended:
            self._pages.publish(self._up_to(self.fed), self._table[-1])
        self._ended = True

    def release(self) -> None:
        self.settle()
        self.end()
        self._cut(0)

    def _publish(self, end: int) -> None:
        while (self._full + 1) * PAGE <= end:
            self._name = self._next_name()
            self._pages.publish(self._name, self._table[self._full])
            self._full += 1

    def _cut(self, count: int) -> None:
        self._pages.release(reversed(self._table[count:]))  # beginnings are kept longest
        del self._table[count:]

    def _next_name(self) -> bytes:
        return page_name(self._name, self._tokens[self._full * PAGE : (self._full + 1) * PAGE])

    def _up_to(self, end: int) -> bytes:
        """The name of the page after the full ones, filled this far. It is longer than a digest."""
        tokens = self._tokens[self._full * PAGE : end]
        return self._name + struct.pack(f"<{len(tokens)}I", *tokens)


def agreed(some: Iterable[int], others: Iterable[int]) -> int:
    """The length of the common beginning."""
    count = 0
    for one, other in zip(some, others, strict=False):
        if one != other:
            break
        count += 1
    return count
