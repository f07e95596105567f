"""Small random models on disk, in shapes that SmolLM2 does not have."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from tests.engine.float_llama import head_size

STOP = 2
CONFIG = {
    "model_type": "llama",
    "vocab_size": 75,
    "max_position_embeddings": 200,
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "eos_token_id": STOP,
}
TEMPLATE = "{{ bos_token }}{% for m in messages %} {{ m.content }}{% endfor %}"


def write_model(folder: Path, *, dtype: type = np.float32, shards: int = 1, **options) -> Path:
    """The tokenizer knows <unk>, <s>, </s>, and then the words w3, w4 and so on."""
    config = CONFIG | options
    folder.mkdir(exist_ok=True)
    words = ["<unk>", "<s>", "</s>", *(f"w{n}" for n in range(3, 70))]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": words[n], "special": True, **flags} for n in range(3)
        ],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {
            "type": "WordLevel",
            "vocab": {word: number for number, word in enumerate(words)},
            "unk_token": "<unk>",
        },
    }
    settings = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": TEMPLATE}
    files = {"config": config, "tokenizer": tokenizer, "tokenizer_config": settings}

    tensors = {name: tensor.astype(dtype) for name, tensor in _tensors(config).items()}
    homes = {
        name: f"part-{number % shards}.safetensors" if shards > 1 else "model.safetensors"
        for number, name in enumerate(tensors)
    }
    for home in set(homes.values()):
        save_file({name: tensors[name] for name in tensors if homes[name] == home}, folder / home)
    if shards > 1:
        files["model.safetensors.index"] = {"weight_map": homes}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def edit_json(path: Path, **changes: object) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensors(folder: Path, edit: Callable[[dict[str, np.ndarray]], object]) -> None:
    tensors = {name: each.copy() for name, each in load_file(folder / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


def _tensors(config: dict) -> dict[str, np.ndarray]:
    width, hidden, size = config["hidden_size"], config["intermediate_size"], head_size(config)
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    if config["model_type"] == "qwen2":
        layer |= {f"self_attn.{p}_proj.bias": (queries if p == "q" else keys,) for p in "qkv"}
    if config["model_type"] == "qwen3":
        layer |= {f"self_attn.{part}_norm": (size,) for part in "qk"}
    sizes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    for number in range(config["num_hidden_layers"]):
        sizes |= {f"model.layers.{number}.{name}": each for name, each in layer.items()}
    if not config["tie_word_embeddings"]:
        sizes["lm_head"] = (config["vocab_size"], width)
    # Whole numbers from the legacy generator are the same in every NumPy, on every machine.
    random = np.random.RandomState(0)
    return {
        name + ".weight" * ("bias" not in name): random.randint(-255, 256, each) / 1024
        + ("norm" in name)
        for name, each in sizes.items()
    }
