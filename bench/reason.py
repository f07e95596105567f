"""The reasoning server over stdio: `python -m bench.reason PATH_TO_mcp-server-memory`.

One plain JSON-RPC client drives every server, and takes turns between those that it compares.
Each figure is a median.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, count
from pathlib import Path
from statistics import median

from bench.processes import row

ITEMS = 10_000
OURS = [sys.executable, "-m", "sakshi", "serve"]
BARE = """
import asyncio, mcp_types as t
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
async def tools(*_): return t.ListToolsResult(tools=[])
async def call(*_): return t.CallToolResult(content=[t.TextContent(type="text", text="ok")])
async def main():
    server = Server("bare", on_list_tools=tools, on_call_tool=call)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())
asyncio.run(main())
"""
_RANDOM = random.Random(0)
_WORDS = ["".join(_RANDOM.choices("bcdfgklmnprtvaeiou", k=7)) for _ in range(5000)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


class Server(subprocess.Popen):
    def __init__(self, command: list[str], **environ: str) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        super().__init__(command, env=os.environ | environ, bufsize=-1, **pipes)
        self.numbers, client = count(), {"name": "bench", "version": "1"}
        self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")
        self.ask("tools/list")

    def send(self, **message: object) -> None:
        self.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        self.stdin.flush()

    def ask(self, method: str, **params: object) -> dict:
        self.send(id=next(self.numbers), method=method, params=params)
        result = json.loads(self.stdout.readline())["result"]
        assert not result.get("isError"), result
        return result

    def call(self, name: str, **arguments: object) -> dict:
        return self.ask("tools/call", name=name, arguments=arguments)

    def think(self) -> None:
        steps = {"thoughtNumber": 2, "totalThoughts": 9, "nextThoughtNeeded": True}
        self.call("viveka_think", thought=sentence(20), **steps)

    def remember(self, items: int) -> None:
        made = [{"name": os.urandom(8).hex(), "entityType": "thought"} for _ in range(items)]
        self.call("create_entities", entities=[e | {"observations": [sentence(20)]} for e in made])


def sentence(words: int) -> str:
    return " ".join(_RANDOM.choices(_WORDS, cum_weights=_ZIPF, k=words))


def interleaved(rounds: int, *works: Callable[[], object]) -> list[float]:
    """Milliseconds for each piece of work."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        # A sync is quicker straight after another, so no piece of work keeps its place.
        for work, taken in _RANDOM.sample(list(zip(works, times, strict=True)), len(works)):
            start = time.perf_counter()
            work()
            taken.append(1000 * (time.perf_counter() - start))
    return list(map(median, times))


def compare(work: str, ours: float, peer: float, target: str) -> None:
    row(work, f"{ours:.2f} ms", f"{peer:.2f} ms", f"{ours / peer:.2f}x", target)


def audits(start: Callable[..., Server], folder: Path) -> None:
    server, query = start(OURS, SAKSHI_HOME=str(folder / "claims")), {}
    for size in (ITEMS // 4, ITEMS * 3 // 4):
        for _ in range(size):
            text = f"{sentence(8)} takes {_RANDOM.randrange(999)} ms"
            server.call("viveka_state", operation="add_claim", text=text)
        for name in ("reasoning_audit", "propose_contradictions"):
            ask = partial(server.call, "viveka_graph", queryType=name)
            query.setdefault(name, []).extend(interleaved(3, ask))
    for name, (small, large) in query.items():
        compare(f"{name}: {ITEMS:,} claims, {ITEMS // 4:,}", large, small, "4x is linear")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, ExitStack() as running:
        folder, bare_command = Path(name), [sys.executable, "-c", BARE]
        os.environ.update(SAKSHI_STORE="", VIVEKA_DB_DIR="")

        def start(command: list[str], **environ: str) -> Server:
            return running.enter_context(Server(command, **environ))

        home = {"SAKSHI_HOME": str(folder / "large")}
        large, small = start(OURS, **home), start(OURS, SAKSHI_HOME=str(folder / "small"))
        bare = start(bare_command)
        memory = start([sys.argv[1]], MEMORY_FILE_PATH=str(folder / "memory.jsonl"))
        interleaved(ITEMS, large.think)
        memory.remember(ITEMS)
        disk = running.enter_context((folder / "sync").open("wb", buffering=0))

        def sync() -> None:
            disk.write(bytes(4096))
            os.fsync(disk.fileno())

        row("Reasoning server", "sakshi", "other", "ratio", "target")
        many, few, trip, synced = interleaved(200, large.think, small.think, bare.think, sync)
        budget = f"{trip:.2f} + {synced:.2f} + 0.5 ms"
        compare("A thought; bare round trip + sync + 0.5 ms", many, trip + synced + 0.5, budget)
        compare(f"A thought at {ITEMS:,}; at about 100", many, few, "1x")
        writes = interleaved(40, large.think, partial(memory.remember, 1))
        compare(f"Write at {ITEMS:,}; server-memory", *writes, "0.2x")
        searches = interleaved(
            40,
            lambda: large.call("viveka_graph", queryType="search", query=_RANDOM.choice(_WORDS)),
            lambda: memory.call("search_nodes", query=_RANDOM.choice(_WORDS)),
        )
        compare(f"Search at {ITEMS:,}; server-memory", *searches, "0.2x")
        starts = interleaved(5, partial(start, OURS, **home), partial(start, bare_command))
        compare("Start to first tool list; bare SDK server", *starts, "1.25x")
        audits(start, folder)


if __name__ == "__main__":
    main()
