"""Speculative decoding beside llama.cpp: `python -m bench.engine_drafts LLAMA_SERVER`.

The rates are of generating, after the prompt is read, on the same file and threads. Plain llama.cpp
is fed our tokens, and spared sampling. With its lookup drafts it chooses its own tokens, in
llama-cpp-python and in llama-server, and the faster is shown. Free text is sampled, since a small
model's greedy text repeats itself, which would flatter drafts.
"""

import argparse
import json
import statistics
import time
import urllib.request
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path

from llama_cpp import Llama
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

from bench.engine import best_peers
from bench.engine_draft_prompts import FREE, QUOTING
from bench.engine_timing import median_rates, peer_feed
from sakshi.adapters.models.local import Batch, LoadedModel, load_model
from sakshi.adapters.models.threads import default_threads
from sakshi.pipeline.engine.jobs import Generation, Job
from tests.engine.gguf_file import larger_smollm_gguf, smollm_gguf
from tests.engine.running import ask
from tests.support.llama_server import llama_server

MODELS = {"135M": smollm_gguf, "360M": larger_smollm_gguf}
TOKENS = 160
LOOKUP = (6, 15)
"""llama.cpp's match and draft lengths: the best of ten pairs on the replies that tuned ours."""


def ours(batch: Batch, job: Job, expected: Generation, passes: list[int]) -> float:
    batch.add(0, job)
    while not batch.advance() and not batch.so_far(0):
        pass
    start, first, count = time.perf_counter(), len(batch.so_far(0)), 1
    while not (ended := batch.advance()):
        count += 1
    rate = (len(expected.tokens) - first) / (time.perf_counter() - start)
    assert ended == [(0, expected)]
    passes[:] = [count]
    return rate


def plain_peer(peer: Llama, job: Job, reply: Generation) -> float:
    peer.n_tokens, start = len(job.prompt), time.perf_counter()
    for token in reply.tokens[:-1]:
        peer.eval([token])
    return (len(reply.tokens) - 1) / (time.perf_counter() - start)


def python_lookup(peer: Llama, job: Job) -> float:
    tokens, count = peer.generate(job.prompt, temp=0), 0
    next(tokens)
    start = time.perf_counter()
    for token in islice(tokens, job.max_tokens - 1):
        count += 1
        if token == peer.token_eos():
            break
    return count / (time.perf_counter() - start)


def server_lookup(origin: str, job: Job) -> float:
    body = {"prompt": job.prompt, "n_predict": job.max_tokens, "temperature": 0}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{origin}/completion", json.dumps(body).encode()) as response:
        timings = json.load(response)["timings"]
    return (timings["predicted_n"] - 1) / timings["predicted_ms"] * 1000


def measure(
    on: LoadedModel, off: LoadedModel, job: Job, peers: Sequence, rounds: int
) -> dict[str, float]:
    reply, passes = on.reply(job), []
    works = {
        "on": partial(ours, on.batch(), job, reply, passes),
        "off": partial(ours, off.batch(), job, reply, []),
    }
    if peers:
        plain, looking, origin = peers
        peer_feed(plain, [job.prompt])
        works["plain"] = partial(plain_peer, plain, job, reply)
        works["python"] = partial(python_lookup, looking, job)
        works["server"] = partial(server_lookup, origin, job)
    return median_rates(works, rounds) | {"a pass": (len(reply.tokens) - 1) / passes[0]}


def start_peers(stack: ExitStack, path: Path, program: str) -> tuple[Llama, Llama, str]:
    threads, (match, draft) = default_threads(), LOOKUP
    (plain,) = best_peers(path, 4352, [[token] for token in range(20)])
    stack.enter_context(closing(plain))
    looking = Llama(
        str(path),
        n_ctx=1024,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=bool(plain.context_params.flash_attn_type),
        draft_model=LlamaPromptLookupDecoding(match, draft),
        logits_all=True,
        verbose=False,
    )
    options = f"-t {threads} -c 1024 -np 1 --spec-type ngram-simple"
    options += f" --spec-ngram-simple-size-n {match} --spec-ngram-simple-size-m {draft}"
    server = stack.enter_context(llama_server(*options.split(), model=path, program=program))
    return plain, stack.enter_context(closing(looking)), server.origin


def show(name: str, rates: dict[str, float]) -> None:
    line = f"{name:24}{rates['on']:8.0f}{rates['off']:11.0f}{rates['a pass']:10.1f}"
    if "plain" in rates:
        faster = max("python", "server", key=rates.get)
        line += f"{rates['plain']:11.0f}{rates[faster]:8.0f} ({faster})"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="a natively built llama-server")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for size in options.models:
        print(f"{'SmolLM2 ' + size:24}  sakshi  no drafts  per pass  llama.cpp  with lookup")
        with ExitStack() as stack:
            path = MODELS[size]()
            on, off = (stack.enter_context(load_model(str(path), drafts=d)) for d in (True, False))
            peers, means = start_peers(stack, path, options.program), []
            for prompts, temperature, others in ((QUOTING, 0, peers), (FREE, 800, ())):
                rows = []
                for name, text in prompts.items():
                    job = Job(ask(on, text), TOKENS, temperature, 0)
                    rows.append(measure(on, off, job, others, options.rounds))
                    show(name, rows[-1])
                means.append({k: statistics.harmonic_mean(r[k] for r in rows) for k in rows[0]})
        quoting, free = means
        ratio, change = quoting["on"] / quoting["plain"], free["on"] / free["off"] - 1
        lookup = quoting["on"] / max(quoting["python"], quoting["server"])
        print(f"Quoting: {ratio:.2f}x llama.cpp, target 4x: {'met' if ratio >= 4 else 'MISSED'}.")
        print(f"Quoting: {lookup:.2f}x llama.cpp with its lookup drafts.")
        verdict = "met" if change >= -0.03 else "MISSED"
        print(f"Free text: {change:+.1%} with drafts, target -3%: {verdict}.\n")


if __name__ == "__main__":
    main()
