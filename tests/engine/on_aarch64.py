"""`make portability`: an emulated AArch64 gets this machine's bits. `make test` leaves it out."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.engine.random_gguf import write_gguf
from tests.support.cli import SMOLLM, sakshi

HERE = Path(__file__).parent
# LLVM would read the features of the real CPU. Only the second has `sdot`.
CPUS = {"cortex-a72": "+neon", "neoverse-n1": "+neon,+dotprod"}


def emulated(cpu, *arguments):
    settings = {"QEMU_CPU": cpu, "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": CPUS[cpu]}
    command = [os.environ["AARCH64_PYTHON"], "-m", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("model", ["random", "trained"])
def test_a_receipt_made_here_recomputes_there(model):
    name = SMOLLM if model == "trained" else write_gguf(Path("model.gguf"), architecture="qwen3")
    asked = ["--prompt", "Name a river.", "--system", "", "--max-tokens", 6, "--temperature", 0.8]
    run = json.loads(sakshi("generate", "--model", name, *asked, "--json").stdout)["run"]
    sakshi("export", run, "-o", "call.receipt", "--disclose", "all")
    command = ["sakshi", "verify", "call.receipt", "--recompute", "--json"]
    for _ in range(2 if model == "random" else 1):  # the second run has only cached machine code
        assert json.loads(emulated("neoverse-n1", *command))["recompute_ok"]


@pytest.mark.parametrize("cpu", CPUS)
def test_the_pinned_digests_and_the_kernels(cpu):
    pinned = "every_tensor_type or every_setting or every_family or test_kernels"
    chosen = ["-k", pinned, "-p", "no:cacheprovider"]
    chosen += ["-o", "addopts=--import-mode=importlib"]  # the usual options need pytest-xdist
    files = [HERE / f"test_{name}.py" for name in ("portability", "families", "kernels")]
    emulated(cpu, "pytest", *files, *chosen)
