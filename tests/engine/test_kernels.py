"""Each kernel against the spec, on the values that a real model never reaches.

test_portability.py runs this file again for a CPU with no vector extensions.
"""

from fractions import Fraction

import gguf
import numpy as np
import pytest

from sakshi.pipeline.engine import lanes, q8
from sakshi.pipeline.engine.attention import attend
from sakshi.pipeline.engine.elementwise import exp, quantise_block
from sakshi.pipeline.engine.float_mode import ieee_floats
from sakshi.pipeline.engine.matmul import Activations, multiply
from sakshi.pipeline.engine.native import entry
from sakshi.pipeline.engine.rope import Rope, fill_rotation, frequencies
from tests.engine import reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy, on NaN and overflow

EXTREMES = np.float32([0, -0.0, 1e-45, -1e-39, 2.0**-100, 3e38, -3e38, np.inf, -np.inf, np.nan])
EVERY_HALF = np.arange(2**16, dtype=np.uint16)


@entry
def exp_of(numbers, out):
    for start in range(0, len(numbers), 16):
        lanes.store(out, start, exp(lanes.load(numbers, start)))


@entry
def widen(halves, out):
    for start in range(0, len(halves), 16):
        lanes.store(out, start, lanes.load(halves, start))


@entry
def narrow(numbers, out):
    for index in range(len(numbers)):
        out[index] = lanes.half_bits(numbers[index])


@entry
def product_of(packed, inputs, quantised, out):
    for row in range(len(inputs)):
        for block in range(packed.shape[1]):
            low, high = (
                lanes.load(inputs, (row, 32 * block)),
                lanes.load(inputs, (row, 32 * block + 16)),
            )
            quantise_block(low, high, quantised, row, block)
    multiply(quantised, len(inputs), out, packed[0], 0, packed[1], 16)


@entry
def rotation_of(position, rates, out):
    fill_rotation(position, rates, out)


@entry
def attention_of(queries, lengths, keys, values, table, scores):
    attend(queries, lengths, keys, values, table, scores)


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


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 7, 13])
@pytest.mark.parametrize("size", [1e-36, 1e-28, 1, 1e33])
def test_products_follow_the_spec_for_any_block(rows, size):
    random = np.random.default_rng(rows)
    stored = random.integers(0, 256, (27, 3 * 34), np.uint8).view(q8.STORED)
    stored["scale"][:6, 0] = [-0.0, 6e-8, -6e-8, np.inf, -np.inf, np.nan]
    stored["ints"][7] = -128
    inputs = (random.standard_normal((rows, 96)) * size).astype(np.float32)
    inputs[0, 32:64] = -size  # with row 7, the largest dot product that there is
    inputs[3:, 5] = EXTREMES[: len(inputs[3:])]
    q8.pack(stored, packed := np.empty((2, 3, q8.PACKED_SIZE), np.int8))
    quantised = Activations(np.empty((rows, 96), np.int16), np.empty((rows, 3), np.float32))
    product_of(packed, inputs, quantised, out := np.empty((rows, 32), np.float32))
    assert_same_bits(out[:, :27], [reference.product(stored.view(np.uint8), x) for x in inputs])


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
    rates = frequencies(128, Rope(500000.0))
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
