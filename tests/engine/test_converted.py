"""Each family, through llama.cpp's converter and quantiser, beside llama.cpp and transformers."""

import numpy as np
import pytest

from sakshi.adapters.models.local import load_model
from sakshi.pipeline.engine import steps
from sakshi.pipeline.engine.program import Program
from tests.engine.converted import TOKENS, converted, llama_logits
from tests.engine.families import RELEASED, shortened
from tests.engine.running import engine_logits

CLOSE = 0.003
"""Both keep keys and values in binary16, and llama.cpp also its queries and GELU."""


def our_logits(path):
    with load_model(str(path), threads=1) as model:
        return engine_logits(model, TOKENS)


def gap(logits, expected):
    """As a share of the logits' spread. At a few positions a near tie of experts may flip."""
    return np.quantile((logits - expected).std(axis=1), 0.9) / expected.std()


def as_llama_cpp_runs_it(name, real=False):
    """It ignores gpt-oss's `truncate`."""
    if name != "gpt-oss-20b":
        return converted(name, real=real)
    scaling = shortened(name)["rope_scaling"] | {"truncate": True}
    return converted(name, real=real, rope_scaling=scaling)


def assert_like_llama_cpp(model):
    ours, truth = our_logits(path := model.gguf("F32")), model.transformers_logits()
    gaps = [gap(ours, llama_logits(path, TOKENS)), gap(ours, truth)]
    # Rounded activations move random models' logits far, so each engine is held to the truth.
    path = model.gguf("Q4_K_M")
    gaps += [(each(path) - truth).std() / truth.std() for each in (our_logits, _llama_logits)]
    print("F32 from llama.cpp, from transformers; Q4_K_M ours, llama.cpp's:", np.round(gaps, 4))
    assert max(gaps[:2]) < CLOSE
    assert gaps[2] < 1.1 * gaps[3]


def _llama_logits(path):
    return llama_logits(path, TOKENS)


@pytest.mark.parametrize("name", RELEASED)
def test_llama_cpps_logits(name):
    assert_like_llama_cpp(as_llama_cpp_runs_it(name))


def test_gpt_oss_keeps_its_own_yarn_where_llama_cpp_does_not():
    model = converted("gpt-oss-20b")
    ours = our_logits(path := model.gguf("F32"))
    assert gap(ours, model.transformers_logits()) < CLOSE < gap(ours, _llama_logits(path))


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize(
    "name", [name for name in RELEASED if name.startswith(("Smol", "Phi", "gemma-3", "Qwen3-"))]
)
def test_a_checkpoint_is_the_same_model_as_its_q8_0_file(name):
    digests = set()
    for path in (converted(name).checkpoint, converted(name).gguf("Q8_0")):
        with load_model(str(path), threads=1) as model:
            digests.add(model.weights)
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("name", "kind", "fault"),
    [
        ("gemma-3-1b", steps.Attend, lambda s: {"window": s.window and s.window + 1}),
        ("gemma-3-1b", steps.Gate, lambda s: {"activation": steps.ACTIVATIONS["swiglu"]}),
        ("Phi-4-mini", steps.Rotations, lambda s: {"magnitude": s.magnitude * 0 + 1}),
        ("gemma-4-E2B", steps.Modulate, lambda s: {"value_start": 0}),
        ("gemma-4-26B-A4B", steps.Mix, lambda s: {"scales": s.scales[:0]}),
        ("gpt-oss-20b", steps.Attend, lambda s: {"sinks": s.sinks - 1}),
        ("Qwen3-30B-A3B", steps.Route, lambda s: {"divisor": 2}),
        ("Qwen3.5-4B", steps.Recur, lambda s: {"rate": s.rate * np.float32(0.9)}),
    ],
)
def test_the_comparison_catches_a_broken_step(name, kind, fault, monkeypatch):
    def broken(program, *arguments, make=Program.__init__):
        make(program, *arguments)
        program.steps = [s._replace(**fault(s)) if type(s) is kind else s for s in program.steps]

    monkeypatch.setattr(Program, "__init__", broken)
    path = as_llama_cpp_runs_it(name).gguf("F32")
    assert gap(our_logits(path), _llama_logits(path)) > 3 * CLOSE
