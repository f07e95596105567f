"""The local server beside a native llama-server: eight agents at once, and recomputing a run.

Usage: python -m bench.engine_server LLAMA_SERVER [ROUNDS]
"""

import asyncio
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import aiohttp

from bench.processes import measure, row
from tests.engine.gguf_file import larger_smollm_gguf, smollm_gguf
from tests.support.llama_server import llama_server

THREADS, AGENTS = 2, 8
SAKSHI = [sys.executable, "-m", "sakshi"]
SAMPLING = {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "max_tokens": 128}
SYSTEM = (
    "You are a research assistant for a small publisher. Answer each question in full sentences, "
    "explain your reasons, and say so when you are not sure."
)
TOPICS = [
    *("glaciers", "the printing press", "beekeeping", "suspension bridges", "chess openings"),
    *("coral reefs", "sourdough bread", "lighthouses", "volcanoes", "jazz", "windmills", "tea"),
    *("migrating birds", "maps", "vaccines", "railways", "deserts", "violins", "comets", "paper"),
    *("canals", "silk", "earthquakes", "clocks"),
]
QUESTIONS = [
    "Tell me about {}.",
    "What do beginners get wrong about {}?",
    "Write a story about {}.",
]


@contextmanager
def ours(model):
    """Gives its base URL and its run's id."""
    command = [*SAKSHI, "gateway", "--model", model, "--threads", str(THREADS), "--listen", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (found := re.search(r"run (\w+).*listening on (\S+)", said, re.DOTALL)):
                said += process.stderr.readline() or sys.exit(f"The gateway stopped:\n{said}")
            yield found[2], found[1]
        finally:
            process.terminate()


def peer(program, model, slots):
    options = ["--threads", THREADS, "--parallel", slots, "--ctx-size", 8192 * min(slots, 2)]
    return llama_server(*map(str, options), model=model, program=program)


async def converse(session, url, turns):
    """Each turn is a question and its settings. Gives the tokens of each reply."""
    messages, counts = [{"role": "system", "content": SYSTEM}], []
    for question, settings in turns:
        messages.append({"role": "user", "content": question})
        body = SAMPLING | settings | {"messages": messages, "stream": True}
        body["stream_options"], text = {"include_usage": True}, ""
        async with session.post(f"{url}/v1/chat/completions", json=body) as response:
            response.raise_for_status()
            async for line in response.content:
                if line.startswith(b"data: {"):
                    chunk = json.loads(line[6:])
                    text += "".join(c["delta"].get("content") or "" for c in chunk["choices"])
        messages.append({"role": "assistant", "content": text})
        counts.append(chunk["usage"]["completion_tokens"])
    return counts


def timed(url, conversations):
    async def all_at_once():
        async with aiohttp.ClientSession() as session:
            return await asyncio.gather(*(converse(session, url, each) for each in conversations))

    start = time.perf_counter()
    counts = asyncio.run(all_at_once())
    return counts, time.perf_counter() - start


def same_lengths(conversations, counts):
    """So that llama.cpp generates as many tokens as we did, in its own words."""
    return [
        [
            (question, settings | {"max_tokens": count, "ignore_eos": True})
            for (question, settings), count in zip(turns, lengths, strict=True)
        ]
        for turns, lengths in zip(conversations, counts, strict=True)
    ]


def many_agents(program, name, model, rounds):
    rates = []
    with ours(model) as (url, _), peer(program, model, AGENTS) as server:
        for number in range(rounds):
            topics = (TOPICS * rounds)[number * AGENTS : (number + 1) * AGENTS]
            agents = [[(q.format(topic), {"seed": number}) for q in QUESTIONS] for topic in topics]
            counts, seconds = timed(url, agents)
            _, theirs = timed(server.origin, same_lengths(agents, counts))
            rates.append([sum(map(sum, counts)) / each for each in (seconds, theirs)])
    own, other = map(statistics.median, zip(*rates, strict=True))
    work = f"{name}: {AGENTS} agents at once, tokens a second"
    row(work, f"{own:.0f}", f"{other:.0f}", f"{own / other:.2f}x", "2x")


def long_run(program, name, model, rounds):
    turns = [(QUESTIONS[n % 3].format(topic), {"seed": n}) for n, topic in enumerate(TOPICS[:20])]
    with ours(model) as (url, run):
        counts, _ = timed(url, [turns])
    times = []
    for _ in range(rounds):
        with peer(program, model, 1) as server:
            _, theirs = timed(server.origin, same_lengths([turns], counts))
        again = measure([*SAKSHI, "verify", run, "--recompute", "--threads", THREADS, "--json"])
        assert '"replies_recomputed":20' in "".join(again.output.split())
        times.append((again.seconds, theirs))
    own, other = map(statistics.median, zip(*times, strict=True))
    work = f"{name}: recompute 20 turns, {sum(counts[0]):,} tokens, s"
    row(work, f"{own:.1f}", f"{other:.1f}", f"{other / own:.2f}x", "8x")


def main(program, rounds="3"):
    row("", "sakshi", "llama-server", "", "target")
    with tempfile.TemporaryDirectory() as os.environ["SAKSHI_HOME"]:
        for name, model in ("135M", smollm_gguf()), ("360M", larger_smollm_gguf()):
            many_agents(program, name, model, int(rounds))
            long_run(program, name, model, int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
