"""Compiling the engine once for each machine, and running the result.

Importing Numba would double the time to a first token, so the cache holds plain object files,
which LLVM loads by itself. It would run whatever they hold, so each is sealed with a checksum.
"""

import ctypes
import platform
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from blake3 import blake3
from llvmlite import binding

from sakshi.adapters.models.cache import cache_folder, reading, writing
from sakshi.adapters.models.compiler import KernelId, build_name, compile_parts
from sakshi.adapters.models.folder import ProgressCallback
from sakshi.pipeline.engine.abi import Entry, words
from sakshi.pipeline.engine.steps import USUAL
from sakshi.pipeline.errors import ModelError

_SEAL = 32
_SIGNATURE = (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
_ENTRY = ctypes.CFUNCTYPE(*_SIGNATURE)
_BRIEF_ENTRY = ctypes.PYFUNCTYPE(*_SIGNATURE)
"""It keeps the GIL, which a busy thread would take milliseconds to give back."""
_Result = ctypes.c_int64 * 1


class MachineCode:
    """The engine's `Code`. A part is loaded when it is first asked for, and then stays."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loaded: dict[KernelId, int] = {}
        self._entries: dict[str, Entry] = {}

    def prepare(self, kinds: Sequence[str], progress: ProgressCallback) -> None:
        """Load all that matrices of these types need, if any. The first is the embedding's."""
        parts = [("mode", ""), ("sample", "")]
        if kinds:
            parts += [("forward", ""), ("dequantise", kinds[0]), *(("multiply", k) for k in kinds)]
            parts += [("step", step.__name__) for step in USUAL]
        self.load(parts, progress)

    def load(
        self, parts: Iterable[KernelId], progress: ProgressCallback = lambda note: None
    ) -> None:
        with self._lock:
            if wanted := sorted(set(parts) - self._loaded.keys()):
                found = _object_files(wanted, progress)
                self._loaded |= {part: _load(content) for part, content in found.items()}

    def address(self, part: str, kind: str) -> int:
        if (part, kind) not in self._loaded:
            self.load([(part, kind)])
        return self._loaded[part, kind]

    def entry(self, part: str) -> Entry:
        if known := self._entries.get(part):
            return known
        function = (_BRIEF_ENTRY if part == "mode" else _ENTRY)(self.address(part, ""))

        def call(*arguments: object) -> int:
            result = _Result()
            status = function(result, result, words(arguments))  # an exception is never read
            assert status == 0, f"the kernel {part} raised an exception"
            return int(result[0])

        return self._entries.setdefault(part, call)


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


def _object_files(parts: Sequence[KernelId], progress: ProgressCallback) -> dict[KernelId, bytes]:
    if (machine := platform.machine().lower()) not in ("x86_64", "amd64", "aarch64", "arm64"):
        raise ModelError(f"The exact engine needs an x86-64 or AArch64 CPU, and this is {machine}.")
    folder, build = cache_folder("code"), build_name()
    paths = {part: folder / f"{build}.{''.join(part)}" for part in parts}
    found = {part: content for part in parts if (content := _kept(paths[part]))}
    if missing := [part for part in parts if part not in found]:
        progress("Compiling the engine for this CPU (once)")
        found.update(zip(missing, compile_parts(missing), strict=True))
    try:
        for part in missing:
            with writing(paths[part]) as file:
                file.write(_seal(paths[part], found[part]) + found[part])
    except OSError as error:
        progress(f"Cannot keep code in {folder} ({error.strerror}): set SAKSHI_CACHE")
    return found


def _kept(path: Path) -> bytes | None:
    with suppress(OSError), reading(path) as file:
        seal, content = file.read(_SEAL), file.read()
        if seal == _seal(path, content):
            return content
    return None


def _seal(path: Path, content: bytes) -> bytes:
    """It covers the name too, so that no part or build can stand in for another."""
    return blake3(f"{path.name}\0".encode() + content).digest(_SEAL)
