"""The files that the engine's benchmarks run. Each is made on first use, in the user's cache."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.engine_families import write_family
from tests.engine.converted import quantise
from tests.engine.families import RELEASED
from tests.engine.gguf_file import made_once, smollm_gguf
from tests.engine.random_gguf import SHAPES, q4_k_m, write_gguf

_SHAPES = {"1.1B": SHAPES["TinyLlama 1.1B"], "7B": SHAPES["Mistral 7B"]}
_ONLY_IN = {"MXFP4": "ffn_(gate|up|down)", "Q2_K": "ffn_down", "Q3_K": "ffn_down"}
"""Types that no mix of llama-quantize gives to SmolLM2, and the matrices that get them here."""


def random_model(name: str) -> Path:
    size = _SHAPES[name]
    write = partial(write_gguf, kind_of=partial(q4_k_m, size.layers), size=size)
    return made_once(f"random-{name}-q4_k_m.gguf", write)


def family(name: str) -> Path:
    return made_once(f"random-{name}.gguf", partial(write_family, name))


def smollm_as(kind: str) -> Path:
    def write(path: Path) -> None:
        if kind in _ONLY_IN:
            quantise(smollm_gguf(), path, "Q8_0", {_ONLY_IN[kind]: kind})
        else:
            quantise(smollm_gguf(), path, kind)

    return smollm_gguf() if kind == "Q8_0" else made_once(f"smollm2-{kind.lower()}.gguf", write)


MODELS: dict[str, Callable[[], Path]] = {
    "SmolLM2": smollm_gguf,
    **{name: partial(random_model, name) for name in _SHAPES},
    **{name: partial(family, name) for name in RELEASED},
}
