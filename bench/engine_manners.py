"""Start-up, memory, and pace on a busy machine: `python -m bench.engine_manners` (Linux)."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

from bench.engine import our_generation
from bench.engine_models import MODELS
from bench.engine_timing import median_rates
from sakshi.adapters.models.local import load_model
from sakshi.pipeline.engine.jobs import Job
from tests.engine.gguf_file import SMOLLM, smollm_gguf
from tests.engine.running import ask

OURS = """
from sakshi.adapters.models.local import Job, load_model
batch = load_model({!r}).batch()
batch.add(0, Job((1, 2, 3), 1, 0, 0))
batch.advance()
"""
PEER = "from llama_cpp import Llama; Llama({!r}, verbose=False).eval([1, 2, 3])"
PEAK = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def first_token(script: str, **environment: str) -> tuple[float, float]:
    """The seconds and the peak megabytes of a new process."""
    start, command = time.perf_counter(), [sys.executable, "-c", script + PEAK]
    kilobytes = int(subprocess.check_output(command, env=os.environ | environment))
    return time.perf_counter() - start, kilobytes * 1024 / 1e6


def main() -> None:
    with load_model(SMOLLM) as model:
        job = Job(ask(model, "Write a long story about a lighthouse."), 256, 700, 1)
        pace = {"tokens": partial(our_generation, model, job)}
        idle, command = median_rates(pace, 5)["tokens"], [sys.executable, "-c", "while True: pass"]
        rivals = [subprocess.Popen(command) for _ in os.sched_getaffinity(0)]
        try:
            busy = median_rates(pace, 5)["tokens"]
        finally:
            for rival in rivals:
                rival.kill()
                rival.wait()
    print(f"Generation: {idle:.0f} tokens a second, and {busy:.0f} with a rival on each core")

    scripts = {
        "sakshi": OURS.format(str(smollm_gguf())),
        "sakshi, by its Hugging Face id": OURS.format(SMOLLM),
        "llama.cpp": PEER.format(str(smollm_gguf())),
    }
    rounds = [[first_token(script) for script in scripts.values()] for _ in range(5)]
    for name, samples in zip(scripts, zip(*rounds, strict=True), strict=True):
        seconds, megabytes = map(statistics.median, zip(*samples, strict=True))
        print(f"First token, {name}, warm: {seconds:.2f} s, {megabytes:.0f} MB")
    for name in list(scripts)[:2]:
        with tempfile.TemporaryDirectory() as empty:
            seconds, megabytes = first_token(scripts[name], SAKSHI_CACHE=empty)
        print(f"First token, {name}, empty cache: {seconds:.1f} s, {megabytes:.0f} MB")
    for name, made in MODELS.items():
        first_token(script := OURS.format(str(made())))  # it may have kernels to compile
        (seconds, megabytes), size = first_token(script), made().stat().st_size / 1e6
        print(
            f"{name}: first token in {seconds:.1f} s, {megabytes:.0f} MB for a file of {size:.0f}"
        )


if __name__ == "__main__":
    main()
