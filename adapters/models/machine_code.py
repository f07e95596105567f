"""Compiling the engine once for each machine, and keeping the result.

Numba would run whatever it finds in its cache, so each part's folder is sealed with a checksum.
"""

import os
import platform
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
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
from sakshi.pipeline.engine.matmul import dequantiser, multiplier
from sakshi.pipeline.engine.native import zeros
from sakshi.pipeline.engine.sampler import sample
from sakshi.pipeline.engine.team import seats
from sakshi.pipeline.engine.weights import Shape, allocate
from sakshi.pipeline.engine.workspace import Buffers, Memory, Rows, Run, Scratch
from sakshi.pipeline.errors import ModelError

_UNUSED_FOR = 14 * 86400
"""Seconds after which another version's code is deleted."""
_lock, _ready = threading.Lock(), set[str]()


def prepare(kinds: Sequence[str], progress: Progress) -> None:
    """Load or compile the engine for matrices of these types. The first is the embedding's."""
    progress = cache(progress)  # each note once
    prepare_sampler(progress)
    _prepare("forward", forward, _forward_arguments(), progress)
    _prepare(f"dequantise-{kinds[0]}", dequantiser(kinds[0]), None, progress)
    for kind in kinds:
        _prepare(f"multiply-{kind}", multiplier(kind), None, progress)


def prepare_sampler(progress: Progress) -> None:
    if (machine := platform.machine().lower()) not in ("x86_64", "amd64", "aarch64", "arm64"):
        raise ModelError(f"The exact engine needs an x86-64 or AArch64 CPU, and this is {machine}.")
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise ModelError("The exact engine needs Numba's compiler: unset NUMBA_DISABLE_JIT.")
    progress = cache(progress)
    _prepare("mode", exchange_mode, (0,), progress)
    _prepare("sample", sample, (zeros((1,)), 1, 0, 0.0), progress)


def _prepare(
    name: str, function: Any, arguments: Sequence[object] | None, progress: Progress
) -> None:
    """An entry point comes with arguments of the right types. A routine knows its own."""
    signature = [] if arguments is None else [tuple(map(numba.typeof, arguments))]
    compile_it = partial(function.compile, *signature)
    announce = partial(progress, "Compiling the engine for this CPU (once)")
    with _lock:
        if name in _ready:
            return
        build = cache_folder("code") / _build_name()
        try:
            if not build.exists():
                _prune(build.parent)
            build.mkdir(parents=True, exist_ok=True)
            os.utime(build)
            with FileLock(build / "lock"):
                _compile_with_cache(build / name, function, compile_it, announce)
        except OSError as error:
            progress(f"Cannot keep code in {build.parent} ({error.strerror}): set SAKSHI_CACHE")
            announce()
            compile_it()
        _ready.add(name)


@cache
def _build_name() -> str:
    cpu = (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    versions = (sys.version, numba.__version__, llvmlite.__version__)
    return fingerprint(source_version(), __file__, cpu, settings, versions)


def _prune(builds: Path) -> None:
    for build in builds.glob("[0-9a-f]" * len(_build_name())):
        with suppress(OSError):
            if time.time() - build.stat().st_mtime > _UNUSED_FOR:
                shutil.rmtree(build)


def _compile_with_cache(
    folder: Path, function: Any, compile_it: Callable[[], object], announce: Callable[[], None]
) -> None:
    def checksum() -> bytes:
        return contents(folder.glob("*/*")).encode()

    seal = folder / "seal"
    if not (sealed := seal.exists() and seal.read_bytes() == checksum()):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        announce()
    config: Any = numba.config
    usual, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        function.enable_caching()
    finally:
        config.CACHE_DIR = usual
    compile_it()
    if not sealed:
        seal.write_bytes(checksum())


def _forward_arguments() -> tuple[object, ...]:
    """Sizes are no part of a type."""
    shape = Shape(32, 32, 1, 32, 32, 1, 1, 32, tied=True, epsilon=1.0)
    rows, buffers = Rows.of([Run([0], 0, [0], 1)]), Buffers.of(shape, 1, ())
    state = (rows, Memory.of(shape, 1), buffers, Scratch.of(shape, 1))
    return seats(1, 1)[0], allocate(shape, 0, 0), *state
