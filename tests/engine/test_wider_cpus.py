"""The AVX2, AVX-512 and VNNI kernels on any x86 CPU.

Each is built as for a CPU with just those features. An instruction that this CPU lacks is written
out as Intel's manual defines it, which tests all but the instruction itself.
"""

import os
import platform
import re
import subprocess
import sys
from functools import reduce

import pytest
from llvmlite import binding, ir

from sakshi.adapters.models import machine_code
from sakshi.pipeline.engine.kernels import dots
from sakshi.pipeline.engine.kernels.native import I16, I32, Emitter
from sakshi.pipeline.engine.kernels.parts import object_file
from tests.engine.random_gguf import TYPES
from tests.engine.test_kernels import assert_products_follow_the_spec, awkward_matrix

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="it compiles for x86"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def _sums(emit, count, left, right):
    """The sums of so many neighbouring products. The left operand's bytes are unsigned."""
    wide = ir.VectorType(I32, left.type.count)
    extend = emit.ir.sext if left.type.element == I16 else emit.ir.zext
    products = emit.ir.mul(extend(left, wide), emit.ir.sext(right, wide))
    terms = (emit.shuffle(products, range(n, wide.count, count)) for n in range(count))
    return reduce(emit.ir.add, terms)


def vpmaddwd(emit, left, right):
    return _sums(emit, 2, left, right)


def vpmaddubsw(emit, left, right):
    sums = _sums(emit, 2, left, right)
    for comparison, limit in ((">", sums.type(2**15 - 1)), ("<", sums.type(-(2**15)))):
        sums = emit.ir.select(emit.ir.icmp_signed(comparison, sums, limit), limit, sums)
    return emit.ir.trunc(sums, ir.VectorType(I16, sums.type.count))


def vpdpbusd(emit, start, left, right):
    return emit.ir.add(start, _sums(emit, 4, left, right))


def vpdpwssd(emit, start, left, right):
    return emit.ir.add(start, _sums(emit, 2, left, right))


def vpshufb(emit, table, indices):
    """Every sixteen bytes of the engine's tables are the same."""
    found = indices
    for index in range(16):
        chosen = emit.ir.icmp_unsigned("==", indices, indices.type(index))
        found = emit.ir.select(chosen, emit.shuffle(table, [index] * table.type.count), found)
    return found


MANUAL = {
    "pmaddw": vpmaddwd,
    "pmaddubs": vpmaddubsw,
    "pshuf": vpshufb,
    "vpdpbusd": vpdpbusd,
    "vpdpwssd": vpdpwssd,
}
CPUS = {
    "avx2": ("pmadd.wd", "pmadd.ub.sw"),
    "avx512bw": ("pmaddw.d.512", "pmaddubs.w.512"),
    "avx512bw avx512vnni": ("vpdpwssd.512", "vpdpbusd.512"),
    "avxvnni": ("vpdpwssd.256", "vpdpbusd.256"),
}
"""Their features, and the instructions that each should use for 16-bit integers and for bytes."""
WIDER = ("avx512bw", "avx512vnni", "avxvnni")
HERE = {name for name, present in binding.get_host_cpu_features().items() if present}


@pytest.mark.parametrize("features", CPUS)
@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind not in ("F32", "BF16")])
def test_each_cpus_products_follow_the_spec(features, kind, monkeypatch):
    def written_out(emit, name, result, *operands):
        used.add(short := re.sub(r"llvm\.x86\.avx\d+\.", "", name))
        if claimed <= HERE or ".avx512." not in name:
            return call(emit, name, result, *operands)
        return MANUAL[short.split(".")[0]](emit, *operands)

    if "avx2" not in HERE:
        pytest.skip("this CPU has no AVX2")
    matrix, described, _packed = awkward_matrix(kind)
    call, has, used, claimed = Emitter.call, Emitter.has, set(), set(features.split())
    with monkeypatch.context() as patch:
        patch.setattr(Emitter, "call", written_out)
        patch.setattr(
            Emitter, "has", lambda e, name: name in claimed if name in WIDER else has(e, name)
        )
        if not claimed <= HERE:
            patch.setattr(dots, "pinned", lambda emit, value: value)  # it names wider registers
        symbol, code = object_file("multiply", kind)
    assert kind == "F16" or CPUS[features][kind != "Q8_0"] in used
    described["code"] = machine_code._load(symbol.encode() + b"\0" + code)
    assert_products_follow_the_spec(matrix, described, 1)


@pytest.mark.parametrize(
    ("features", "pattern"),
    [
        ("+avx512f,+avx512bw", r"vpmaddubsw\s.*zmm"),
        ("+avx512f,+avx512bw,+avx512vnni", r"vpdpbusd\s.*zmm"),
        ("+avxvnni", r"vpdpbusd\s.*ymm"),
    ],
)
def test_a_wider_cpu_gets_its_own_instructions(features, pattern):
    """This only compiles. On such a CPU, the other tests run the result."""
    script = (
        "from sakshi.pipeline.engine.kernels.parts import compiled\n"
        "print(compiled('multiply', 'Q6_K').library.get_asm_str())"
    )
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": f"+avx2,+fma,+f16c,{features}"}
    code = subprocess.check_output([sys.executable, "-c", script], env=os.environ | target)
    assert re.search(pattern, code.decode())
