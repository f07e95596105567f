"""Compiling the engine once for each machine, and running the result.

Importing Numba would double the time to a first token, so the cache holds plain object files,
which LLVM loads by itself. It would run whatever they hold, so each is sealed with a checksum.
"""

import ctypes
import importlib.util
import os
import platform
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import llvmlite
from blake3 import blake3
from llvmlite import binding

from sakshi.adapters.models.cache import cache_folder, fingerprint, source_version
from sakshi.adapters.models.folder import Progress
from sakshi.pipeline.engine.machine import Entry, words
from sakshi.pipeline.errors import ModelError

_UNUSED_FOR = 14 * 86400
"""Seconds after which another version's code is deleted."""
_SEAL = 32
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)


class MachineCode:
    """The engine's `Code`. A part is loaded when it is first asked for, and then stays."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loaded: dict[tuple[str, str], int] = {}

    def prepare(self, kinds: Sequence[str], progress: Progress) -> None:
        """Load all that matrices of these types need, if any. The first is the embedding's."""
        parts = [("mode", ""), ("sample", "")]
        if kinds:
            parts += [("forward", ""), ("dequantise", kinds[0]), *(("multiply", k) for k in kinds)]
        progress = cache(progress)  # each note once
        for part, kind in parts:
            self.address(part, kind, progress)

    def address(self, part: str, kind: str, progress: Progress = lambda note: None) -> int:
        with self._lock:
            if (part, kind) not in self._loaded:
                self._loaded[part, kind] = _load(_object_file(part, kind, progress))
        return self._loaded[part, kind]

    def entry(self, part: str) -> Entry:
        function = _ENTRY(self.address(part, ""))

        def call(*arguments: object) -> int:
            result, exception = ctypes.c_int64(), ctypes.c_void_p()
            status = function(ctypes.byref(result), ctypes.byref(exception), words(arguments))
            assert status == 0, f"the kernel {part} raised an exception"
            return result.value

        return call


CODE = MachineCode()


def exchange_mode(mode: int) -> int:
    """Set this thread's float control word, or IEEE 754's defaults for -1. Returns the last."""
    return CODE.entry("mode")(mode)


@contextmanager
def ieee_floats() -> Iterator[None]:
    """Run a block, NumPy included, under IEEE 754's defaults; then give the host its mode back."""
    previous = exchange_mode(-1)
    try:
        yield
    finally:
        exchange_mode(previous)


def _load(content: bytes) -> int:
    """Link a part into this process, and return where it starts."""
    symbol, _, code = content.partition(b"\0")
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address: int = engine.get_function_address(symbol.decode())
    engine.detach()  # never freed: at exit, a thread may still be running it
    return address


def _object_file(part: str, kind: str, progress: Progress) -> bytes:
    """A part's symbol, a zero byte and its code."""
    if (machine := platform.machine().lower()) not in ("x86_64", "amd64", "aarch64", "arm64"):
        raise ModelError(f"The exact engine needs an x86-64 or AArch64 CPU, and this is {machine}.")

    @cache
    def compile_it() -> bytes:
        progress("Compiling the engine for this CPU (once)")
        from sakshi.pipeline.engine.kernels.parts import object_file

        symbol, code = object_file(part, kind)
        return symbol.encode() + b"\0" + code

    path = cache_folder("code") / _build_name() / f"{part}{kind}"
    try:
        return _kept(path) or _keep(path, compile_it)
    except OSError as error:
        progress(f"Cannot keep code in {path.parents[1]} ({error.strerror}): set SAKSHI_CACHE")
        return compile_it()


def _kept(path: Path) -> bytes | None:
    with suppress(OSError):
        os.utime(path.parent)
    with suppress(OSError):
        sealed = path.read_bytes()
        if sealed[:_SEAL] == _seal(path, sealed[_SEAL:]):
            return sealed[_SEAL:]
    return None


def _keep(path: Path, compile_it: Callable[[], bytes]) -> bytes:
    from filelock import FileLock

    if not path.parent.exists():
        _prune(path.parents[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name("lock")):
        if (content := _kept(path)) is None:  # or else another process has just compiled it
            content = compile_it()
            path.write_bytes(_seal(path, content) + content)
    return content


def _seal(path: Path, content: bytes) -> bytes:
    """It covers the name too, so that no part can stand in for another."""
    return blake3(f"{path.parent.name}/{path.name}\0".encode() + content).digest(_SEAL)


@cache
def _build_name() -> str:
    cpu = (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    numba = importlib.util.find_spec("numba")
    assert numba and numba.origin
    versions = (llvmlite.__version__, Path(numba.origin).stat().st_mtime_ns)
    return fingerprint(source_version(), binding.get_process_triple(), cpu, settings, versions)


def _prune(builds: Path) -> None:
    for build in builds.glob("[0-9a-f]" * len(_build_name())):
        with suppress(OSError):
            if time.time() - build.stat().st_mtime > _UNUSED_FOR:
                shutil.rmtree(build)
