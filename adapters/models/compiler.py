"""Compiling parts of the engine, in a process of its own.

What is compiled is kept for every later run, so nothing of the host may shape it: its float mode,
its Numba settings, or modules that it imported before an upgrade. Numba's memory ends here too.
"""

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import llvmlite
from llvmlite import binding

from sakshi.adapters.models.cache import contents, fingerprint
from sakshi.pipeline import engine
from sakshi.pipeline.errors import ModelError

KernelId = tuple[str, str]
"""A name in `kernels/parts.py`, and the tensor type or kind of step that it is for, if any."""

_TARGET = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX")


def _version() -> str:
    numba = importlib.util.find_spec("numba")
    assert numba and numba.origin
    source = contents([Path(__file__), *Path(engine.__file__).parent.rglob("*.py")])
    return fingerprint(source, llvmlite.__version__, Path(numba.origin).stat().st_mtime_ns)


_IMPORTED = _version()
"""Taken now, while the files are those that this process runs."""


def build_name(version: str = _IMPORTED) -> str:
    """A fingerprint of all that the machine code depends on."""
    cpu = (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    return fingerprint(version, binding.get_process_triple(), cpu, *map(os.environ.get, _TARGET))


def compile_parts(parts: Sequence[KernelId]) -> list[bytes]:
    """For each, its symbol, a zero byte and its object file."""
    settings = {k: v for k, v in os.environ.items() if k in _TARGET or not k.startswith("NUMBA_")}
    search = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, json.dumps(parts)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=Path(engine.__file__).parent,  # Numba reads settings from the working folder
            env=settings | {"PYTHONPATH": search, "PYTHONSAFEPATH": "1"},
        )
    except OSError as error:
        raise ModelError(f"Cannot start the engine's compiler ({error}).") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ModelError(
            f"The engine's compiler failed ({said or f'status {done.returncode}'}). "
            "Try again with more free memory, or install sakshi again."
        )
    name, *compiled = json.loads(done.stdout.splitlines()[-1])
    if name != build_name():
        raise ModelError("sakshi or Numba has changed since this process started: start it again.")
    return [bytes.fromhex(each) for each in compiled]


def _serve() -> None:
    from sakshi.pipeline.engine.kernels.parts import object_file

    made = [object_file(part, kind) for part, kind in json.loads(sys.argv[1])]
    compiled = [(symbol.encode() + b"\0" + code).hex() for symbol, code in made]
    print("\n" + json.dumps([build_name(_version()), *compiled]))


if __name__ == "__main__":
    _serve()
