"""The files that the engine's benchmarks run. Each is made once, in the user's cache folder."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.engine.gguf_file import llama_cpp, made_once, smollm_gguf
from tests.engine.random_gguf import Size, write_gguf

SHAPES = {
    "1.1B": Size(32000, 2048, 5632, heads=32, kv_heads=4, head_size=64, layers=22, context=8192),
    "7B": Size(32000, 4096, 14336, heads=32, kv_heads=8, head_size=128, layers=32, context=8192),
}
"""Those of TinyLlama and of Mistral."""


def q4_k_m(layers: int, name: str) -> str:
    """The mix that llama-quantize calls Q4_K_M."""
    if not name.endswith(("attn_v", "ffn_down")):
        return "Q6_K" if name == "output" else "Q4_K"
    layer, eighth = int(name.split(".")[1]), layers // 8
    finer = layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2
    return "Q6_K" if finer else "Q4_K"


def random_model(name: str) -> Path:
    size = SHAPES[name]
    write = partial(write_gguf, kind_of=partial(q4_k_m, size.layers), size=size)
    return made_once(f"random-{name}-q4_k_m.gguf", write)


def smollm_as(kind: str) -> Path:
    def write(path: Path) -> None:
        llama_cpp("quantize", "--allow-requantize", smollm_gguf(), path, kind)

    return smollm_gguf() if kind == "Q8_0" else made_once(f"smollm2-{kind.lower()}.gguf", write)


MODELS: dict[str, Callable[[], Path]] = {
    "SmolLM2": smollm_gguf,
    **{name: partial(random_model, name) for name in SHAPES},
}
