"""Each family with random weights, through llama.cpp's own converter and quantiser.

    model = converted("gemma-4-E2B")       # tiny; with real=True, at the released widths
    model.checkpoint                       # a Hugging Face folder, laid out as the release is
    model.gguf("Q4_K_M")                   # or any other type that llama-quantize takes
    llama_logits(model.gguf("F32"), TOKENS), model.transformers_logits()

The files are kept in `.tools/converted`, which is safe to delete.
"""

import ctypes
import hashlib
import json
import subprocess
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import gguf
import numpy as np
from filelock import FileLock

from tests.engine.families import RELEASED, VOCABULARY, shortened, tiny
from tests.support.cli import ROOT, missing

TOKENS = np.random.RandomState(0).randint(3, VOCABULARY, 72).tolist()
"""More than every window and original context."""
_TOOLS, _MAKER = ROOT / ".tools", Path(__file__).with_name("make_converted.py")


class Converted(NamedTuple):
    folder: Path

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint"

    def transformers_logits(self) -> np.ndarray:
        """After each of `TOKENS`, from the checkpoint's weights in binary32."""
        return np.load(self.folder / "logits.npy")

    def gguf(self, kind: str = "BF16") -> Path:
        """BF16 is the converter's own file. MXFP4 experts stay so, except in F32."""
        path, source = self.folder / f"{kind}.gguf", self.folder / "BF16.gguf"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                stored = {t.name: t.tensor_type.name for t in gguf.GGUFReader(source).tensors}
                kept = {name: each for name, each in stored.items() if each == "MXFP4"}
                quantise(source, partial := path.with_suffix(".partial"), kind, kept)
                partial.replace(path)
        return path


def converted(name: str, *, real: bool = False, **changes: object) -> Converted:
    """`changes` replace settings of the text model's `config.json`."""
    if not (_TOOLS / "converter/installed").exists():
        missing("llama.cpp's converter (make .tools/converter/installed)")
    folder = _order(name, (shortened if real else tiny)(name) | changes)
    # Starting torch takes longer than making a tiny model, so one process makes them all.
    together = [folder] if real or changes else [_order(each, tiny(each)) for each in RELEASED]
    with FileLock(together[0] / "lock"):
        if not (folder / "BF16.gguf").exists():
            absent = [each for each in together if not (each / "BF16.gguf").exists()]
            command = [_TOOLS / "converter/bin/python", _MAKER, _TOOLS / "llama.cpp", *absent]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-4000:]
    return Converted(folder)


def _order(name: str, config: dict) -> Path:
    order = json.dumps({"name": name, "config": config, "tokens": TOKENS})
    digest = hashlib.sha256(order.encode() + _MAKER.read_bytes()).hexdigest()
    folder = _TOOLS / "converted" / f"{name}-{digest[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "order.lock"):
        if not (folder / "order.json").exists():
            (folder / "order.json").write_text(order)
    return folder


def _llama_cpp() -> ModuleType:
    return import_module("llama_cpp") if find_spec("llama_cpp") else missing("llama-cpp-python")


def quantise(source: Path, target: Path, kind: str, tensors: Mapping[str, str] = {}) -> None:
    """The function that `llama-quantize` calls, from the same llama.cpp as the converter.

    `tensors` gives those whose names match a pattern a type of their own.
    """
    llama = _llama_cpp()
    import_module("llama_cpp._logger").set_verbose(False)
    options = llama.llama_model_quantize_default_params()
    options.ftype = gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"]
    options.allow_requantize = True
    chosen = [(name.encode(), gguf.GGMLQuantizationType[each]) for name, each in tensors.items()]
    overrides = (_Override * (len(chosen) + 1))(*chosen)
    options.tt_overrides = ctypes.cast(overrides, dict(options._fields_)["tt_overrides"])
    assert llama.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options)) == 0


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("type", ctypes.c_int))


def llama_logits(path: Path, tokens: Sequence[int], context: int = 0) -> np.ndarray:
    """llama.cpp's logits after each token. By default its context is the model's."""
    options = {"n_threads": 1, "n_threads_batch": 1, "logits_all": True, "verbose": False}
    model = _llama_cpp().Llama(str(path), n_ctx=context, **options)
    model.eval(tokens)
    logits = model.scores[: len(tokens)].copy()
    model.close()
    return logits
