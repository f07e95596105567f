"""Released models' shapes as GGUF files of random blocks, for timing only.

llama.cpp's converter gives the metadata and the tensors' sizes, and its quantiser their types.
"""

import ctypes
import json
import math
import re
import subprocess
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from tests.engine.families import RELEASED
from tests.engine.gguf_file import finish
from tests.engine.random_gguf import repeated_blocks
from tests.support.cli import ROOT

FEWER_LAYERS = {
    "gemma-4-26B-A4B": 6,
    "gemma-4-31B": 6,
    "Qwen3-30B-A3B": 8,
    "Qwen3.5-35B-A3B": 8,
    "gpt-oss-20b": 8,
}
"""So that each file is under 5 GB: sakshi and llama.cpp both keep a copy in memory."""


def write_family(name: str, path: Path) -> None:
    config = RELEASED[name].copy()
    config["num_hidden_layers"] = layers = FEWER_LAYERS.get(name, config["num_hidden_layers"])
    if "layer_types" in config:
        config["layer_types"] = config["layer_types"][:layers]
    with tempfile.TemporaryDirectory() as folder:
        script = [ROOT / ".tools/converter/bin/python", "-m", "bench.engine_outline"]
        arguments = [ROOT / ".tools/llama.cpp", name, json.dumps(config), folder]
        done = subprocess.run([*script, *arguments], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
        outline = Path(folder, "outline.gguf")
        kinds = _chosen_types(outline, "MXFP4_MOE" if name.startswith("gpt-oss") else "Q4_K_M")
        _fill(gguf.GGUFReader(outline), kinds, path)


def _chosen_types(outline: Path, mix: str) -> dict[str, str]:
    """The type that llama-quantize would give each tensor that it quantises."""
    said = []
    listen = llama_cpp.llama_log_callback(lambda _level, text, _: said.append(text))
    llama_cpp.llama_log_set(listen, None)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.dry_run = gguf.LlamaFileType[f"MOSTLY_{mix}"], True
    failed = llama_cpp.llama_model_quantize(bytes(outline), b"", ctypes.byref(options))
    llama_cpp.llama_log_set(llama_cpp._logger.llama_log_callback, None)
    log = b"".join(said).decode(errors="replace")
    found = re.findall(r"^\[[ \d/]+\] +(\S+) .* MiB \((\w+)\)$", log, re.MULTILINE)
    assert found and not failed, log[-4000:]
    return {name: kind.upper() for name, kind in found}


def _fill(outline: gguf.GGUFReader, kinds: dict[str, str], path: Path) -> None:
    writer = gguf.GGUFWriter(path, outline.fields["general.architecture"].contents())
    for key, field in outline.fields.items():
        if not key.startswith(("GGUF.", "general.")):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    random = np.random.RandomState(0)
    for tensor in outline.tensors:
        shape, kind = tensor.shape[::-1].tolist(), kinds.get(tensor.name, tensor.tensor_type.name)
        if len(shape) == 1:
            writer.add_tensor(tensor.name, _vector(random, tensor.name, shape[0]))
        else:
            rows = repeated_blocks(random, kind, math.prod(shape[:-1]), shape[-1])
            stored = gguf.GGMLQuantizationType[kind]
            writer.add_tensor(tensor.name, rows.reshape(*shape[:-1], -1), raw_dtype=stored)
    finish(writer)


def _vector(random: np.random.RandomState, name: str, length: int) -> np.ndarray:
    """Gains near 1, biases near 0, and a recurrent layer's rates of decay below 0."""
    centre = -1 if name.endswith("ssm_a") else 0 if name.endswith("bias") else 1
    return random.uniform(centre - 0.25, centre + 0.25, length).astype(np.float32)
