"""Each kernel against the spec, on the values that a real model never reaches.

test_portability.py runs this file again for a CPU with no vector extensions.
"""

from fractions import Fraction
from itertools import product

import gguf
import numba
import numpy as np
import pytest

from sakshi.adapters.models.machine_code import CODE, ieee_floats
from sakshi.pipeline.engine import q8
from sakshi.pipeline.engine.kernels import vectors
from sakshi.pipeline.engine.kernels.attention import attend
from sakshi.pipeline.engine.kernels.elementwise import exp, quantise_block
from sakshi.pipeline.engine.kernels.matmul import dequantise, multiply
from sakshi.pipeline.engine.kernels.native import OPTIONS
from sakshi.pipeline.engine.kernels.rotation import fill_rotation
from sakshi.pipeline.engine.program import activations
from sakshi.pipeline.engine.rope import Rope, frequencies
from sakshi.pipeline.engine.tensor_types import TENSOR_TYPES, pack
from sakshi.pipeline.engine.tensors import Tensor
from sakshi.pipeline.engine.weights import MATRIX, describe
from tests.engine import reference
from tests.engine.random_gguf import TYPES, random_blocks

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy, on NaN and overflow

EXTREMES = np.float32([0, -0.0, 1e-45, -1e-39, 2.0**-100, 3e38, -3e38, np.inf, -np.inf, np.nan])
EVERY_HALF = np.arange(2**16, dtype=np.uint16)
entry = numba.njit(**OPTIONS)


@pytest.fixture(scope="module", autouse=True)
def _compiled_together():
    CODE.load(product(("multiply", "dequantise"), TYPES))


@entry
def exp_of(numbers, out):
    for start in range(0, len(numbers), 16):
        vectors.store(out, start, exp(vectors.load(numbers, start)))


@entry
def widen(halves, out):
    for start in range(0, len(halves), 16):
        vectors.store(out, start, vectors.load(halves, start))


@entry
def narrow(numbers, out):
    for index in range(len(numbers)):
        out[index] = vectors.half_bits(numbers[index])


@entry
def product_of(matrices, inputs, quantised, out):
    for row in range(len(inputs)):
        for block in range(inputs.shape[1] // 32):
            low, high = (
                vectors.load(inputs[row], 32 * block),
                vectors.load(inputs[row], 32 * block + 16),
            )
            quantise_block(low, high, quantised, row, block)
    multiply(quantised, len(inputs), out, (matrices[0], 0, 0), (matrices[0], 1, 16))


@entry
def rows_of(matrices, code, out):
    for row in range(len(out)):
        dequantise(matrices[0], code, row, out[row])


@entry
def rotation_of(position, rates, out):
    fill_rotation(position, rates, 1.0, out)


@entry
def attention_of(queries, lengths, keys, values, table, scores):
    attend(queries, lengths, 2**62, np.float32(0.25), scores[0, :0], keys, values, table, scores)


def assert_same_bits(actual, expected):
    """Any NaN stands for any other."""
    canonical = (np.where(np.isnan(x), np.nan, x).astype(np.float32) for x in (actual, expected))
    np.testing.assert_array_equal(*(x.view(np.uint32) for x in canonical))


def test_the_references_fma_rounds_once():
    a, c = np.float32(1 + 2**-12), np.float32(2**-80)
    tie = Fraction(float(a)) ** 2  # halfway between two floats, so that `c` alone decides
    assert float(reference.fma(a, a, -c)) < tie < float(reference.fma(a, a, c))


def test_exp_follows_the_spec_and_is_accurate():
    ordinary = np.linspace(-64, 64, 2**16 - 12, dtype=np.float32)
    numbers = np.concatenate([ordinary, EXTREMES, np.float32([-64.1, 64.1])])
    exp_of(numbers, out := np.empty_like(numbers))
    assert_same_bits(out, reference.exp(numbers))
    np.testing.assert_allclose(out[: len(ordinary)], np.exp(ordinary.astype(float)), rtol=3e-7)


def test_every_half_widens_exactly():
    widen(EVERY_HALF, out := np.empty(2**16, np.float32))
    assert_same_bits(out, EVERY_HALF.view(np.float16))


def test_floats_narrow_to_the_nearest_even_half():
    halves = EVERY_HALF.view(np.float16).astype(np.float32)
    ties = np.append((halves[1:] + halves[:-1]) / 2, np.float32([65520, -65520]))
    numbers = np.concatenate(
        [halves, EXTREMES, ties, *(np.nextafter(ties, t) for t in (0, 2 * ties))]
    )
    narrow(numbers, out := np.empty(len(numbers), np.uint16))
    assert_same_bits(out.view(np.float16), numbers.astype(np.float16))


def awkward_inputs(size):
    inputs = (np.random.default_rng(0).standard_normal((13, 512)) * size).astype(np.float32)
    inputs[0, :256], inputs[0, 256:] = -size, size  # the largest dot products that there are
    inputs[3:, 5] = EXTREMES
    return inputs


def awkward_matrix(kind):
    """27 rows of 512 weights, with strange scales and the largest integers: stored, and packed."""
    tensor = Tensor("matrix", None, (27, 512))
    count = 27 * 512 // gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0]
    data = random_blocks(np.random.RandomState(0), kind, count, 1).reshape(27, -1)
    stored = data.view(TENSOR_TYPES[kind].stored)
    strange = np.float16([-0.0, 6e-8, -6e-8, np.inf, -np.inf, np.nan]).view(np.uint16)
    if "floats" in stored.dtype.names:
        data.view(np.uint16)[:6, 1] = strange
    else:
        data[7:12] = np.uint8([[0x80], [0xFF], [0x7F], [0], [0x77]])
        for number, field in enumerate(sorted({"d", "dmin", "m"} & {*stored.dtype.names})):
            stored[field][:6, number], stored[field][7:12] = np.roll(strange, number), 0x3C00
        if kind == "Q6_K":
            stored["scales"][8] = stored["scales"][10] = 0x8080
        elif kind == "MXFP4":
            stored["exponent"][:6], stored["exponent"][7:12] = np.c_[[0, 1, 2, 3, 254, 255]], 128
    pack(stored, packed := np.zeros(32 * data.shape[1], np.uint8))
    return (
        reference.Matrix(kind, data),
        np.array([describe(CODE, tensor, kind, packed)], MATRIX),
        packed,
    )


@pytest.mark.parametrize("kind", TYPES)
def test_weights_follow_the_spec_and_are_ggufs(kind):
    matrix, described, _packed = awkward_matrix(kind)
    rows_of(described, CODE.address("dequantise", kind), out := np.empty((27, 512), np.float32))
    assert_same_bits(out, reference.weights_of(matrix))
    theirs = gguf.dequantize(matrix.data, gguf.GGMLQuantizationType[kind])
    np.testing.assert_array_equal(out, theirs)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("size", [1e-36, 1e-28, 1, 1e33])
def test_products_follow_the_spec_for_any_block(kind, size):
    matrix, described, _packed = awkward_matrix(kind)
    assert_products_follow_the_spec(matrix, described, size)


def assert_products_follow_the_spec(matrix, described, size):
    inputs = awkward_inputs(size)
    expected = [reference.product(matrix, x) for x in inputs]
    inputs, expected = np.tile(inputs, (6, 1)), expected * 6
    for rows in (1, 2, 3, 4, 7, 13, 36, 75):
        quantised, out = (
            activations(rows, 512, [TENSOR_TYPES[matrix.kind].form]),
            np.empty((rows, 32), "f4"),
        )
        product_of(described, inputs[:rows], quantised, out)
        assert_same_bits(out[:, :27], expected[:rows])


def test_quantising_is_ggufs():
    matrix = np.random.default_rng(0).standard_normal((40, 96)).astype(np.float32)
    matrix[0], matrix[1] = 0, matrix[1] * 1e-6  # a zero scale, and a subnormal one
    matrix[2, :32] = [127, np.nextafter(np.float32(0.5), 0), *np.arange(-15, 15) + 0.5]
    expected = gguf.quantize(matrix, gguf.GGMLQuantizationType.Q8_0)
    with ieee_floats():
        assert q8.quantise(matrix).tobytes() == expected.tobytes()


def test_weights_too_small_to_invert_become_zeros():
    assert q8.quantise(np.full((1, 32), 1e-40, np.float32)).tobytes() == bytes(34)


@pytest.mark.parametrize("position", [0, 1, 355, 8191, 2**24 - 1])
def test_rotations_follow_the_spec_and_are_accurate(position):
    rates = frequencies(Rope(128, 500000.0))
    rotation_of(position, rates, out := np.empty((2, 64), np.float32))
    assert_same_bits(out, reference.rotation(position, rates))
    angles = position * rates.astype(float)
    np.testing.assert_allclose(out, [np.cos(angles), np.sin(angles)], rtol=0, atol=5e-8)


@pytest.mark.parametrize("spoilt", ["keys", "values"])
@pytest.mark.parametrize("poison", [60000, np.inf, np.nan])
def test_a_query_is_untouched_by_later_positions(spoilt, poison):
    random, lengths, table = (
        np.random.default_rng(0),
        np.array([30, 31, 32, 33]),
        np.array([2, 0, 1]),
    )
    cache = {
        name: random.standard_normal((48, 16)).astype(np.float16) for name in ("keys", "values")
    }
    cache[spoilt][31:, 3] = poison
    queries = random.standard_normal((4, 16)).astype(np.float32)
    expected = [
        reference.attention(query, cache["keys"][:length], cache["values"][:length])
        for query, length in zip(queries, lengths, strict=True)
    ]
    keys, values = (x.view(np.uint16).reshape(3, 16, 16)[table.argsort()] for x in cache.values())
    scores = np.empty((4, 48), np.float32)
    attention_of(queries, lengths, keys.swapaxes(1, 2).copy(), values, table, scores)
    assert_same_bits(queries, expected)
    assert np.isfinite(queries[:2]).all()
