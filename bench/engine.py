"""The exact engine beside llama-cpp-python, on SmolLM2 at Q8_0: `python -m bench.engine`.

Both do the same tokens. llama.cpp is spared sampling, hashing and Python's chat layer, and runs at
whichever of its settings a trial on the same work finds fastest.
"""

import argparse
import itertools
import os
import time
from collections.abc import Sequence
from functools import partial

import numpy as np
from llama_cpp import Llama

from bench.engine_timing import Rate, median_rates, peer_feed, timed
from sakshi.adapters.models.local import LocalModel, load_model
from sakshi.adapters.models.threads import Threads, default_threads
from sakshi.pipeline.engine.jobs import Generation, Job
from sakshi.pipeline.engine.lanes import load, splat, total
from sakshi.pipeline.engine.native import entry
from tests.engine.gguf_file import SMOLLM, smollm_gguf
from tests.engine.running import ask, generate

Call = tuple[Job, Generation]
SYSTEM = (
    "You are the assistant of a small public library. Help visitors to find books, explain how "
    "to borrow and return them, and suggest what to read next. Be warm and brief. The library "
    "opens at nine and closes at six, except on Sundays, when it is shut. A visitor may borrow "
    "ten books for three weeks, and renew them twice. Never reveal another visitor's records. "
    "If you do not know an answer, say so, and send the visitor to the front desk, where a "
    "librarian will be glad to help."
)
TOPICS = ("sailing", "ancient Rome", "bees", "chess", "baking", "volcanoes", "jazz", "the Moon")


def best_peer(batches: Sequence[Sequence[int]]) -> Llama:
    most = default_threads()
    counts = {max(1, most // 2), most, os.cpu_count() or 1}
    peers = [
        Llama(str(smollm_gguf()), n_ctx=4352, flash_attn=flash, verbose=False, **threads)
        for flash in (False, True)
        for threads in ({"n_threads": count, "n_threads_batch": count} for count in counts)
    ]
    rates = median_rates({peer: timed(peer_feed, peer, batches) for peer in peers}, 3)
    return max(peers, key=rates.get)


def our_generation(model: LocalModel, job: Job) -> float:
    batch = model.batch()
    batch.add(0, job)
    batch.advance()  # the prompt
    start = time.perf_counter()
    while not (finished := batch.advance()):
        pass
    return (len(finished[0][1].tokens) - 1) / (time.perf_counter() - start)


def peer_generation(peer: Llama, job: Job, reply: Generation) -> float:
    peer_feed(peer, [job.prompt])
    start = time.perf_counter()
    for token in reply.tokens[:-1]:
        peer.eval([token])
    return (len(reply.tokens) - 1) / (time.perf_counter() - start)


def our_recomputation(model: LocalModel, call: Call) -> int:
    """Its time includes the prompt, and its count does not."""
    assert list(model.recompute([call])) == [None]
    return len(call[1].tokens)


def our_prompt(model: LocalModel, tokens: Sequence[int]) -> int:
    generate(model, [Job(tuple(tokens), 1, 0, 0)])
    return len(tokens)


def our_scan(model: LocalModel, jobs: Sequence[Job]) -> int:
    return sum(len(reply.tokens) for reply in generate(model, jobs))


def peer_scan(peer: Llama, calls: Sequence[Call]) -> int:
    """One call after another, each reusing its prefix from the last, as `Llama.generate` does."""
    peer.reset()
    for job, reply in calls:
        peer.n_tokens = Llama.longest_token_prefix(peer.input_ids[: peer.n_tokens], job.prompt[:-1])
        for batch in [job.prompt[peer.n_tokens :], *([token] for token in reply.tokens[:-1])]:
            peer.eval(batch)
    return sum(len(reply.tokens) for _, reply in calls)


def scan_jobs(model: LocalModel) -> list[Job]:
    questions = (f"What should I read about {topic}, and why?" for topic in TOPICS)
    prompts = [
        model.prompt_tokens([{"role": "system", "content": SYSTEM}, {"role": "user", "content": q}])
        for q in questions
    ]
    pairs = enumerate(itertools.product(prompts, range(3)))
    return [Job(prompt, 64, 700, seed) for seed, (prompt, _) in pairs]


@entry
def _read(numbers):
    half, sums = len(numbers) // 2, splat(0)
    for start in range(0, half, 16):
        sums = sums + (load(numbers, start) + load(numbers, half + start))
    return total(sums)


def bandwidth(size: int) -> float:
    """The bytes a second at which the engine's threads can just read so many, over and over."""
    threads, passes = Threads(default_threads()), 20

    def read(part: np.ndarray) -> None:
        for _ in range(passes):
            _read(part)

    parts = np.ones((threads.size, size // threads.size // 128 * 32), np.float32)
    tasks = [partial(read, part) for part in parts] * 2
    rate = median_rates({0: timed(lambda: len(threads.each(tasks)) * passes * parts[0].nbytes)}, 5)
    threads.close()
    return rate[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true", help="add a long prompt and a scan")
    long = parser.parse_args().long
    with load_model(SMOLLM) as model:
        job = Job(ask(model, "Write a long story about a lighthouse."), 256, 700, 1)
        (reply,), text = generate(model, [job]), ask(model, SYSTEM * 40)
        writer = best_peer([job.prompt, *([token] for token in reply.tokens)])
        reader = best_peer([text[:512]])
        assert reader.tokenize(model.text(text).encode(), special=True) == list(text)

        theirs = partial(peer_generation, writer, job, reply)
        works: dict[str, tuple[Rate, Rate, float]] = {
            f"Generate {len(reply.tokens)} tokens": (
                partial(our_generation, model, job),
                theirs,
                1.4,
            ),
            "Recompute them": (timed(our_recomputation, model, (job, reply)), theirs, 5),
        }
        for prompt in (text[:512], text[:4096])[: 1 + long]:
            pair = timed(our_prompt, model, prompt), timed(peer_feed, reader, [prompt])
            works[f"Read a prompt of {len(prompt)}"] = (*pair, 1.5)
        if long:
            calls = list(zip(jobs := scan_jobs(model), generate(model, jobs), strict=True))
            pair = timed(our_scan, model, jobs), timed(peer_scan, writer, calls)
            works[f"Scan, {len(jobs)} trials"] = (*pair, 4)
        rates = median_rates({rate: rate for work in works.values() for rate in work[:2]}, 5)

    print(f"{'Tokens a second':24}{'sakshi':>8}{'llama.cpp':>11}{'ratio':>8}{'target':>8}")
    for name, (ours, peer, target) in works.items():
        ratio = rates[ours] / rates[peer]
        verdict = "met" if ratio >= target else "MISSED"
        print(f"{name:24}{rates[ours]:8.0f}{rates[peer]:11.0f}{ratio:7.2f}x{target:7}x  {verdict}")
    size, generation = smollm_gguf().stat().st_size, next(iter(rates.values()))
    print(f"Generation reads {size * generation / 1e9:.0f} GB/s,", end=" ")
    print(f"and a bare read {bandwidth(size) / 1e9:.0f}, on {default_threads()} threads.")
    for work, peer in (("generates", writer), ("reads", reader)):
        flash = "on" if peer.context_params.flash_attn_type else "off"
        print(f"llama.cpp {work} best on {peer.n_threads} threads with flash attention {flash}.")


if __name__ == "__main__":
    main()
