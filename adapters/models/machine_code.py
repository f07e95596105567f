"""Compiling the engine once for each machine, and keeping the result.

Numba would run whatever it finds in its cache, so the folder is sealed with a checksum.
"""

import os
import platform
import shutil
import sys
import threading
from pathlib import Path
from typing import Any

import llvmlite
import numba
from filelock import FileLock
from llvmlite import binding

from sakshi.adapters.models.cache import cache_folder, contents, fingerprint, source_version
from sakshi.adapters.models.folder import Progress
from sakshi.pipeline.engine.float_mode import exchange_mode
from sakshi.pipeline.engine.forward import forward
from sakshi.pipeline.engine.sampler import sample
from sakshi.pipeline.engine.team import seats
from sakshi.pipeline.engine.weights import Shape, allocate
from sakshi.pipeline.engine.workspace import Buffers, Memory, Rows, Run, Scratch
from sakshi.pipeline.errors import ModelError

_NOTE = "Compiling the engine for this CPU (once)"
_lock, _ready = threading.Lock(), threading.Event()


def prepare(progress: Progress) -> None:
    """Load or compile the engine's entry points."""
    if (machine := platform.machine().lower()) not in ("x86_64", "amd64", "aarch64", "arm64"):
        raise ModelError(f"The exact engine needs an x86-64 or AArch64 CPU, and this is {machine}.")
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise ModelError("The exact engine needs Numba's compiler: unset NUMBA_DISABLE_JIT.")
    with _lock:
        if _ready.is_set():
            return
        folder = cache_folder("code") / _build_name()
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                _compile_with_cache(folder, progress)
        except OSError as error:
            progress(f"Cannot keep code in {folder.parent} ({error.strerror}): set SAKSHI_CACHE")
            progress(_NOTE)
            _compile()
        _ready.set()


def _build_name() -> str:
    cpu = (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    versions = (sys.version, numba.__version__, llvmlite.__version__)
    return fingerprint(source_version(), __file__, cpu, settings, versions)


def _compile_with_cache(folder: Path, progress: Progress) -> None:
    def checksum() -> bytes:
        return contents(folder.glob("*/*")).encode()

    seal = folder / "seal"
    if not (sealed := seal.exists() and seal.read_bytes() == checksum()):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        progress(_NOTE)
    config: Any = numba.config
    usual, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        for function, _ in _entries():
            function.enable_caching()
    finally:
        config.CACHE_DIR = usual
    _compile()
    if not sealed:
        seal.write_bytes(checksum())


def _compile() -> None:
    for function, arguments in _entries():
        function.compile(tuple(map(numba.typeof, arguments)))


def _entries() -> list[tuple[Any, tuple[object, ...]]]:
    """Each entry point, with arguments of the right types. Sizes are no part of a type."""
    shape = Shape(32, 32, 1, 32, 32, 1, 1, 32, tied=True, epsilon=1.0)
    rows, buffers = Rows.of([Run([0], 0, [0], 1)]), Buffers.of(shape, 1)
    state = (rows, Memory.of(shape, 1), buffers, Scratch.of(shape, 1))
    return [
        (exchange_mode, (0,)),
        (sample, (buffers.logits[0], 1, 0, 0.0)),
        (forward, (seats(1, 1)[0], allocate(shape), *state)),
    ]
