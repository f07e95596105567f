"""A model's files, up to where the engine takes over. Only their headers are mutated."""

import json
import struct
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from fuzz.commands import saved
from sakshi.adapters.models.config import read_config
from sakshi.adapters.models.folder_chat import folder_chat
from sakshi.adapters.models.gguf_chat import gguf_chat
from sakshi.adapters.models.gguf_file import read_gguf
from sakshi.adapters.models.gguf_weights import GgufWeights
from sakshi.adapters.models.safetensors_files import SafetensorsFiles
from sakshi.adapters.models.template import ChatTemplate
from sakshi.pipeline.engine.tensors import tensors
from sakshi.pipeline.errors import ModelError
from tests.engine.random_gguf import Size, write_gguf
from tests.engine.tiny import write_model

_WEIGHTS = "model.safetensors"
# A template runs in a process of its own under the system's limits, and none is rendered here.
_no_template = patch.object(ChatTemplate, "_start", lambda _: None)


@cache
def _gguf_parts() -> tuple[bytes, bytes]:
    with TemporaryDirectory() as scratch:
        size = Size(width=32, hidden=32, heads=2, kv_heads=1, head_size=16, layers=1)
        path = write_gguf(Path(scratch, "model.gguf"), lambda _: "Q8_0", size=size)
        start, data = min(t.start for t in read_gguf(path).tensors.values()), path.read_bytes()
    return data[:start], data[start:]


def gguf_headers() -> list[bytes]:
    return [_gguf_parts()[0]]


@_no_template
def gguf(data: bytes) -> bool:
    try:
        weights = GgufWeights(file := read_gguf(saved("model.gguf", data + _gguf_parts()[1])))
        gguf_chat(file, weights.shape.vocabulary)
        stored = (tensor for tensor in tensors(weights.shape) if not tensor.computed)
        return all(weights.read(tensor).size for tensor in stored)
    except ModelError:
        return False


@cache
def _files() -> dict[str, bytes]:
    with TemporaryDirectory() as scratch:
        written = write_model(Path(scratch), num_hidden_layers=1, rope_scaling={"factor": 2.0})
        return {path.name: path.read_bytes() for path in written.iterdir()}


def _safetensors_parts() -> tuple[bytes, bytes]:
    (length,) = struct.unpack_from("<Q", data := _files()[_WEIGHTS])
    return data[8 : 8 + length], data[8 + length :]


def safetensors_headers() -> list[bytes]:
    return [_safetensors_parts()[0]]


def safetensors(data: bytes) -> bool:
    return _loads({_WEIGHTS: struct.pack("<Q", len(data)) + data + _safetensors_parts()[1]})


def folder_files() -> list[bytes]:
    """Each is the name of one of a folder's JSON files, and its content."""
    files = {name: json.loads(data) for name, data in _files().items() if name != _WEIGHTS}
    files[f"{_WEIGHTS}.index.json"] = {"weight_map": {"lm_head.weight": _WEIGHTS}}
    files["generation_config.json"] = {"eos_token_id": [2, 3]}
    return [json.dumps(pair).encode() for pair in sorted(files.items())]


def folder(data: bytes) -> bool:
    try:
        name, content = json.loads(data)
        changed = {name: json.dumps(content).encode()}
    except (ValueError, TypeError, RecursionError):
        return False
    return name in (*_files(), f"{_WEIGHTS}.index.json", "generation_config.json") and _loads(
        changed
    )


@_no_template
def _loads(changed: dict[str, bytes]) -> bool:
    with TemporaryDirectory(dir=".", ignore_cleanup_errors=True) as scratch:
        for name, data in (_files() | changed).items():
            saved(f"{scratch}/{name}", data)
        try:
            shape = (config := read_config(Path(scratch))).shape
            folder_chat(Path(scratch), shape.vocabulary)
            checkpoint = SafetensorsFiles(Path(scratch), config)
            return all(checkpoint.read(each).size for each in tensors(shape) if not each.computed)
        except ModelError:
            return False
