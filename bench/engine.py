"""The exact engine beside llama-cpp-python, on the same file: `python -m bench.engine [MODEL]`.

Both do the same tokens. llama.cpp is spared sampling, hashing and Python's chat layer, and runs on
the same thread count, with flash attention on or off as a short trial finds faster.
"""

import argparse
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numba
import numpy as np
from llama_cpp import Llama

from bench.engine_families import FEWER_LAYERS
from bench.engine_models import MODELS
from bench.engine_timing import Rate, median_rates, peer_feed, timed
from sakshi.adapters.models.gguf_file import read_gguf
from sakshi.adapters.models.local import LoadedModel, load_model
from sakshi.adapters.models.threads import Threads, default_threads
from sakshi.pipeline.engine.jobs import Generation, Job
from sakshi.pipeline.engine.kernels.native import OPTIONS, prefetch
from sakshi.pipeline.engine.kernels.vectors import load, splat, total
from tests.engine.families import RELEASED
from tests.engine.running import ask, generate

Call = tuple[Job, Generation]
TEXT = Path(__file__).parent.parent / "LICENSE"
WORK = {"SmolLM2": (256, 2, 1.5), "1.1B": (128, 1.2, 1.5), "7B": (32, 1.2, 1.5)}
"""The tokens to generate, and the targets for generating them and for reading a prompt."""
WORK |= dict.fromkeys(RELEASED, (48, 1.4, 2))


def best_peers(path: Path, context: int, *trials: Sequence[Sequence[int]]) -> list[Llama]:
    """For each list of batches, llama.cpp with flash attention on or off, whichever is faster."""
    threads = dict.fromkeys(("n_threads", "n_threads_batch"), default_threads())
    peers = [
        Llama(str(path), n_ctx=context, flash_attn=flash, verbose=False, **threads)
        for flash in (False, True)
    ]
    rates = [
        median_rates({peer: timed(peer_feed, peer, batches) for peer in peers}, 3)
        for batches in trials
    ]
    return [max(peers, key=each.get) for each in rates]


def our_generation(model: LoadedModel, job: Job) -> float:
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


def our_recomputation(model: LoadedModel, call: Call) -> int:
    """Its time includes the prompt, and its count does not."""
    assert list(model.recompute([call])) == [None]
    return len(call[1].tokens)


def our_prompt(model: LoadedModel, tokens: Sequence[int]) -> int:
    generate(model, [Job(tuple(tokens), 1, 0, 0)])
    return len(tokens)


@numba.njit(**OPTIONS, nogil=True)
def _read(numbers):
    half, sums = len(numbers) // 2, splat(0)
    for start in range(0, half, 16):
        prefetch(numbers, start + 512)
        prefetch(numbers, half + start + 512)
        sums = sums + (load(numbers, start) + load(numbers, half + start))
    return total(sums)


def bandwidth(size: int) -> float:
    """The bytes a second at which the engine's threads can just read so many, over and over."""
    threads, passes = Threads(default_threads()), 20

    def read(part: np.ndarray) -> None:
        for _ in range(passes):
            _read(part)

    parts = np.ones((threads.size, size // threads.size // 128 * 32), np.float32)

    def read_all() -> int:
        threads.each([partial(read, part) for part in parts] * 2)
        return 2 * passes * parts.nbytes

    rate = median_rates({0: timed(read_all)}, 5)
    threads.close()
    return rate[0]


def bytes_read(path: Path) -> int:
    """The weights that one token needs: of experts only its own, and no table that it looks up."""
    file = read_gguf(path)
    prefix, unread = file.options["general.architecture"].decode(), ["per_layer_token_embd"]
    used, experts = (file.options.get(f"{prefix}.expert{n}_count") or 1 for n in ("_used", ""))
    unread += ["token_embd"] * ("output.weight" in file.tensors)
    return sum(
        tensor.room * used // experts if "_exps" in name else tensor.room
        for name, tensor in file.tensors.items()
        if name.removesuffix(".weight") not in unread
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", choices=MODELS, default="SmolLM2")
    parser.add_argument("--prompts", type=int, nargs="*", default=[512], help="their lengths")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    path, (count, goal, prompt_goal) = MODELS[options.model](), WORK[options.model]
    if layers := FEWER_LAYERS.get(options.model):
        print(f"Only {layers} of its {RELEASED[options.model]['num_hidden_layers']} layers.")
    with load_model(str(path), drafts=False) as model:
        text = model._chat.tokenizer.ids(TEXT.read_text() * 2)
        job = Job(
            ask(model, "Write a long story about a lighthouse.")[-count // 6 :], count, 700, 1
        )
        (reply,) = generate(model, [job])
        singly = [[token] for token in reply.tokens[: count // 8]]
        context = max(options.prompts, default=0) + 2 * count
        writer, reader = best_peers(path, context, singly, [text[:count]])
        theirs = partial(peer_generation, writer, job, reply)
        ours = partial(our_generation, model, job)
        works: dict[str, tuple[Rate, Rate, float]] = {
            f"Generate {len(reply.tokens)} tokens": (ours, theirs, goal),
            "Recompute them": (timed(our_recomputation, model, (job, reply)), theirs, 8),
        }
        for prompt in (text[:length] for length in options.prompts):
            pair = timed(our_prompt, model, prompt), timed(peer_feed, reader, [prompt])
            works[f"Read a prompt of {len(prompt)}"] = (*pair, prompt_goal)
        runs = {rate: rate for work in works.values() for rate in work[:2]}
        rates = median_rates(runs, options.rounds)

    print(f"{'Tokens a second':24}{'sakshi':>8}{'llama.cpp':>11}{'ratio':>8}{'target':>8}")
    for name, (ours, peer, target) in works.items():
        ratio = rates[ours] / rates[peer]
        verdict = "met" if ratio >= target else "MISSED"
        print(f"{name:24}{rates[ours]:8.1f}{rates[peer]:11.1f}{ratio:7.2f}x{target:7}x  {verdict}")
    size, generation = bytes_read(path), next(iter(rates.values()))
    print(f"Generation reads about {size * generation / 1e9:.0f} GB/s,", end=" ")
    print(
        f"and a bare read {bandwidth(min(size, 2**29)) / 1e9:.0f}, on {default_threads()} threads."
    )
    for work, peer in (("generates", writer), ("reads", reader)):
        flash = "on" if peer.context_params.flash_attn_type else "off"
        print(f"llama.cpp {work} with flash attention {flash}.")
    if options.model in RELEASED:
        path.unlink()  # together they would keep 35 GB


if __name__ == "__main__":
    main()
