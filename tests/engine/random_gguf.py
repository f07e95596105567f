"""GGUF models of any shape and tensor types, whose blocks are random bytes with sensible scales."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

from tests.engine.gguf_file import finish

FIRST_TYPES = ("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K")
LATER_TYPES = ("Q4_1", "Q5_1", "Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS", "MXFP4")
"""Those that `exact/2` adds."""
TYPES = FIRST_TYPES + LATER_TYPES
_SPREAD = {"Q8_0": 74, "Q4_0": 4.6, "Q5_0": 9.2, "Q4_K": 260, "Q5_K": 530, "Q6_K": 1370}
"""The deviation of a random block's weights, where its scale is 1."""
_SPREAD |= {"Q4_1": 4.6, "Q5_1": 9.2, "Q2_K": 14, "Q3_K": 43, "IQ4_NL": 68, "IQ4_XS": 1250}
_MEAN = {"Q4_1": -7.5, "Q5_1": -15.5, "Q2_K": 1.5, "Q4_K": 7.5, "Q5_K": 15.5}
"""The second scale, as a multiple of the first, that centres the weights on zero."""
_ROLES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
_PIECES = "▁ ▁▁ e t a h n r i v s ▁t he ▁the ▁a er in an ▁r iv ▁riv ▁river ther re ▁th ▁s st é"
TEMPLATE = "{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}{% endfor %}"


class Size(NamedTuple):
    vocabulary: int = 300
    width: int = 256
    hidden: int = 512
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 64
    layers: int = 2
    context: int = 256
    tied: bool = False


SMALL = Size()
SHAPES = {
    "TinyLlama 1.1B": Size(32000, 2048, 5632, 32, 4, 64, layers=22, context=8192),
    "Mistral 7B": Size(32000, 4096, 14336, 32, 8, 128, layers=32, context=8192),
    "Llama 3.2 1B": Size(128256, 2048, 8192, 32, 8, 64, layers=16, context=8192, tied=True),
    "Qwen 2.5 1.5B": Size(151936, 1536, 8960, 12, 2, 128, layers=28, context=8192, tied=True),
    "Qwen 3 0.6B": Size(151936, 1024, 3072, 16, 8, 128, layers=28, context=8192, tied=True),
}
"""Real models' sizes, except for the context."""


def every_type(name: str) -> str:
    """The first nine, with unlike types among queries, keys and values, and gate and up."""
    if not name.startswith("blk."):
        return "Q6_K" if name == "output" else "Q4_K"
    _, layer, role = name.split(".")
    return FIRST_TYPES[(int(layer) * len(_ROLES) + _ROLES.index(role)) % len(FIRST_TYPES)]


def later_types(name: str) -> str:
    """The other seven, each in two roles."""
    if not name.startswith("blk."):
        return "Q3_K" if name == "output" else "IQ4_XS"
    _, layer, role = name.split(".")
    return LATER_TYPES[(int(layer) * 3 + _ROLES.index(role)) % len(LATER_TYPES)]


def q4_k_m(layers: int, name: str) -> str:
    """The mix that llama-quantize calls Q4_K_M."""
    if not name.endswith(("attn_v", "ffn_down")):
        return "Q6_K" if name == "output" else "Q4_K"
    layer, eighth = int(name.split(".")[1]), layers // 8
    finer = layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2
    return "Q6_K" if finer else "Q4_K"


def random_blocks(
    random: np.random.RandomState, kind: str, count: int, spread: float
) -> np.ndarray:
    """Bytes [block, byte]. Whole numbers from the legacy generator are the same everywhere."""
    stored = gguf.GGMLQuantizationType[kind]
    if kind in ("F32", "F16", "BF16"):
        numbers = (random.randint(-887, 888, (count, 1)) * (spread / 512)).astype(np.float32)
        return gguf.quantize(numbers, stored).view(np.uint8)
    blocks = random.randint(0, 256, (count, gguf.GGML_QUANT_SIZES[stored][1]), np.uint8)
    if kind == "MXFP4":
        blocks[:, 0] = random.randint(127, 130, count) + math.frexp(spread / 11)[1]
        return blocks
    scales = random.randint(32, 96, count) * (spread / _SPREAD[kind] / 64)
    place = {"Q2_K": -2, "Q3_K": -1, "Q6_K": -1}.get(kind, 0)
    blocks.view("<f2")[:, place] = scales
    if kind in _MEAN:
        blocks.view("<f2")[:, place + 1] = scales * _MEAN[kind]
    return blocks


def repeated_blocks(
    random: np.random.RandomState, kind: str, rows: int, columns: int
) -> np.ndarray:
    """Bytes [row, byte]. A large matrix repeats its blocks, a prime number of them."""
    count = rows * columns // gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0]
    blocks = random_blocks(random, kind, min(count, 65537), 1 / np.sqrt(columns))
    return np.resize(blocks, (count, blocks.shape[1])).reshape(rows, -1)


def write_gguf(
    path: Path,
    kind_of: Callable[[str], str] = every_type,
    architecture: str = "llama",
    size: Size = SMALL,
    edit: Callable[[gguf.GGUFWriter], object] = lambda writer: None,
) -> Path:
    writer, random = gguf.GGUFWriter(path, architecture), np.random.RandomState(0)
    _add_options(writer, size)
    add_tokenizer(writer, size.vocabulary)
    for name, shape in _shapes(architecture, size).items():
        if len(shape) == 1:
            numbers = random.randint(-255, 256, shape) / 1024 + name.endswith("norm")
            writer.add_tensor(name + ".weight" * name.endswith("norm"), numbers.astype(np.float32))
            continue
        kind = gguf.GGMLQuantizationType[kind_of(name)]
        writer.add_tensor(
            f"{name}.weight", repeated_blocks(random, kind.name, *shape), raw_dtype=kind
        )
    edit(writer)
    finish(writer)
    return path


def _shapes(architecture: str, size: Size) -> dict[str, tuple[int, ...]]:
    width, queries, keys = size.width, size.heads * size.head_size, size.kv_heads * size.head_size
    layer = {
        "attn_norm": (width,),
        "attn_q": (queries, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, queries),
        "ffn_norm": (width,),
        "ffn_gate": (size.hidden, width),
        "ffn_up": (size.hidden, width),
        "ffn_down": (width, size.hidden),
    }
    if architecture == "qwen2":
        layer |= {"attn_q.bias": (queries,), "attn_k.bias": (keys,), "attn_v.bias": (keys,)}
    if architecture == "qwen3":
        layer |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (size.head_size,))
    shapes = {f"blk.{n}.{role}": each for n in range(size.layers) for role, each in layer.items()}
    shapes |= {"token_embd": (size.vocabulary, width), "output_norm": (width,)}
    return shapes if size.tied else shapes | {"output": (size.vocabulary, width)}


def _add_options(writer: gguf.GGUFWriter, size: Size) -> None:
    writer.add_context_length(size.context)
    writer.add_embedding_length(size.width)
    writer.add_feed_forward_length(size.hidden)
    writer.add_block_count(size.layers)
    writer.add_head_count(size.heads)
    writer.add_head_count_kv(size.kv_heads)
    writer.add_key_length(size.head_size)
    writer.add_value_length(size.head_size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(10000)


def add_tokenizer(writer: gguf.GGUFWriter, count: int) -> None:
    """SentencePiece, as in Llama 2: three special tokens, every byte, and then pieces."""
    words = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *_PIECES.split()]
    words += [f"w{number}" for number in range(len(words), count)]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(words)
    writer.add_token_scores([-float(number * 7 % 31) for number in range(count)])
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * (count - 259))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(TEMPLATE)
