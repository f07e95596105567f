"""A second process that checks a large receipt's chain, while the first runs the stages.

Both read the file and cut it into the same batches. For each batch that passes, the worker writes
a digest of all that it gave to `link_batch`, and then the chain after each entry. The verifier
takes an answer only if the digest is of its own batch. Otherwise it goes on alone from that batch,
so it finds every failure itself, and a worker that stops costs only time.

`multiprocessing` would import the caller's main module again, so this is a plain subprocess.
"""

import os
import sys
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from blake3 import blake3
from msgspec.msgpack import Decoder

from sakshi.pipeline.store.batches import Linked, batches, link_batch
from sakshi.pipeline.store.codec import MALFORMED, encode
from sakshi.pipeline.store.receipt import read_receipt
from sakshi.pipeline.store.record import EMPTY_CHAIN, Chain, Entry, decode_record

if TYPE_CHECKING:
    from subprocess import Popen

MIN_EVENTS = 50_000  # fewer do not pay for starting a process
_DIGEST_SIZE, _LENGTH_SIZE = 32, 4
_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import work; work()"
_decode_chains = Decoder(list[Chain]).decode


class ChainWorker:
    """Its `link_batch` stands in for the plain one, in one pass over a receipt file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._process: Popen[bytes] | None = None

    def link_batch(self, chain: Chain, batch: list[Entry], signed: int) -> Linked:
        if chain.size == 0 and signed >= MIN_EVENTS:
            self._start(signed)
        if chains := self._answer(chain, batch, signed):
            records = map(decode_record, map(attrgetter("record"), batch))
            return list(zip(chains, records, batch, strict=True)), None
        self.close()
        return link_batch(chain, batch, signed)

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()

    def _start(self, signed: int) -> None:
        from subprocess import DEVNULL, PIPE, Popen

        from sakshi.adapters.system.cores import usable_cores

        # In a frozen application, `sys.executable` is the application.
        is_python = sys.executable and not getattr(sys, "frozen", False)
        if is_python and self._path.is_file() and usable_cores() > 1:
            arguments = [str(self._path.resolve()), str(signed), *map(str, sys.path)]
            with suppress(OSError):
                command = [sys.executable, "-I", "-c", _START, *arguments]
                self._process = Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL)

    def _answer(self, chain: Chain, batch: list[Entry], signed: int) -> list[Chain] | None:
        if self._process and (pipe := self._process.stdout):
            with suppress(OSError, *MALFORMED):
                if pipe.read(_DIGEST_SIZE) == _digest(chain, batch, signed):
                    chains = _decode_chains(pipe.read(int.from_bytes(pipe.read(_LENGTH_SIZE))))
                    return chains if len(chains) == len(batch) else None
        return None


def work() -> None:
    """The worker's side. It ends at the first failure, or when nobody reads its answers."""
    path, signed, chain = sys.argv[1], int(sys.argv[2]), EMPTY_CHAIN
    with Path(path).open("rb") as file:
        for batch in batches(read_receipt(file)[1]):
            links, failure = link_batch(chain, batch, signed)
            if failure:
                return
            answer = encode([after for after, _, _ in links])
            head = _digest(chain, batch, signed) + len(answer).to_bytes(_LENGTH_SIZE)
            sys.stdout.buffer.write(head + answer)
            chain = links[-1][0]


def _digest(chain: Chain, batch: list[Entry], signed: int) -> bytes:
    return blake3(encode((chain, batch, signed))).digest()
