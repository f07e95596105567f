"""The pinned digests of regime exact/1, under every condition that must not move them."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sakshi.adapters.models.local import BatchLimits, load_model
from sakshi.adapters.models.machine_code import exchange_mode
from sakshi.pipeline.engine.jobs import Job
from tests.engine.gguf_file import SMOLLM
from tests.engine.random_gguf import later_types, write_gguf
from tests.engine.running import ask, generate
from tests.engine.tiny import edit_tensors

# Receipts hold such digests. If one changes, the code is wrong, or the regime needs a new name.
WEIGHTS = "6b0058862dc7b91217a0aa7326bc177ac46b68036eac47738b51416769144f57"
TOKENIZER = "718740b156f4d1e341abd39b309480abbe27374d44722a2c571dc1bf3c8ba89e"
CALLS = {
    (
        "What is the capital of France?",
        0,
        0,
    ): "9dfe5558d44408d3af6b06a3de04e5922631a0e2ed899b3469359e2f47e91846",
    (
        "Write a poem about rain.",
        900,
        0,
    ): "3832d52dbb72f07e5da81482aa5ce33f0ecdae4bdcc9c951956e06a9e9dd255a",
    (
        "Write a poem about rain.",
        900,
        2**64 - 1,
    ): "4874f4d1a7c7fdb98f01cece00ace48b3f6402063ff8c0057518c8e455d9eb17",
}
EVERY_TYPE = {
    "llama": "9fb571bd728155183fc10ba3aa96193612044649573b75ac428a2632a2ccebb4",
    "qwen2": "0654ca48d02b1486e2e402995588a6591a4bf6e709e9504f7847eac8b532052b",
    "qwen3": "1fce99a274fad3cd26b490eae07f44f2583b973ed4741cbcad7514fa8f91cbf4",
    "later types": "8641fd6c18a30066eb62189ef7027f1b722782beb919b381a945382de5a79482",
}
EVERY_SETTING = "fa376c7b5c9328b0803afaf8332e47e1fad69bb04a8393bb6e6d56dd2f0974da"


def digests(model, limits=None):
    jobs = [Job(ask(model, question), 12, *sampling) for question, *sampling in CALLS]
    return [generation.digest.hex() for generation in generate(model, jobs, limits)]


def test_the_pinned_digests(smollm):
    assert (smollm.weights.hex(), smollm.tokenizer.hex()) == (WEIGHTS, TOKENIZER)
    assert digests(smollm) == list(CALLS.values())


@pytest.mark.parametrize("variant", EVERY_TYPE)
def test_the_pinned_digests_of_every_tensor_type(variant):
    options = {"kind_of": later_types} if variant == "later types" else {"architecture": variant}
    path, job = write_gguf(Path("model.gguf"), **options), Job(tuple(range(3, 42)), 9, 900, 0)
    for threads, rows in ((1, 128), (3, 7), (2, 1)):
        with load_model(str(path), threads=threads) as model:
            (reply,) = generate(model, [job], BatchLimits(rows=rows))
        assert reply.digest.hex() == EVERY_TYPE[variant]


def test_the_pinned_digest_of_every_setting():
    grammar = 'start: %json {"type": "array", "items": {"type": "number"}, "minItems": 9}'
    job = Job(tuple(range(3, 42)), 24, 1500, 0, 6, 900_000, 50_000, ("]",), grammar)
    path = write_gguf(Path("model.gguf"))
    for threads, drafts in ((1, False), (2, True)):
        with load_model(str(path), threads=threads, drafts=drafts) as model:
            assert model.reply(job).digest.hex() == EVERY_SETTING


@pytest.mark.parametrize("threads", [1, 2, 3, 9])
def test_any_thread_count(threads):
    with load_model(SMOLLM, threads=threads) as model:
        assert digests(model) == list(CALLS.values())


@pytest.mark.parametrize(
    "limits", [BatchLimits(rows=1), BatchLimits(rows=7), BatchLimits(replies=1)], ids=str
)
def test_any_batch_size(smollm, limits):
    assert digests(smollm, limits) == list(CALLS.values())


def test_a_cpu_without_vector_extensions():
    here = Path(__file__)
    tests = [here, *map(here.with_name, ("test_kernels.py", "test_families.py"))]
    tests += ["-k", "pinned or test_kernels"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests],
        env=os.environ | {"NUMBA_CPU_NAME": "generic"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_host_that_flushes_to_zero_and_rounds_up(folder, tmp_path, monkeypatch):
    def subnormal_gain(tensors):
        tensors["model.layers.0.post_attention_layernorm.weight"][:32] = 1e-40

    def outcome(cache):
        monkeypatch.setenv("SAKSHI_CACHE", str(tmp_path / cache))
        with load_model(str(folder), threads=3) as model:
            return generate(model, [Job((1, 5, 9), 20, 1000, seed) for seed in range(8)])

    edit_tensors(folder, subnormal_gain)
    expected, small = outcome("usual"), np.float32(1e-30)
    hostile = 0xDFC0 if platform.machine().lower() in ("x86_64", "amd64") else 0x1400000
    usual = exchange_mode(hostile)
    try:
        actual = outcome("hostile")
        still_flushing = (small * np.float32(1e-10)).tobytes() == bytes(4)
    finally:
        exchange_mode(usual)
    assert actual == expected
    assert still_flushing, "the host must get its own mode back"
