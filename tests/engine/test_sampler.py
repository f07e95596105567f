import numpy as np
import pytest

from sakshi.adapters.models.machine_code import CODE
from sakshi.pipeline.engine.sampler import NOT_FINITE, PLAIN, draw
from tests.engine import reference


def choose(logits, temperature, drawn, padding=np.nan):
    padded = np.append(logits, [padding] * 16).astype(np.float32)
    return CODE.entry("sample")(padded, len(logits), temperature, drawn, PLAIN)


@pytest.mark.parametrize("temperature", [300, 1000, 2500])
@pytest.mark.parametrize("counter", ["seed", "index"])
def test_tokens_come_as_often_as_the_softmax_says(temperature, counter):
    logits, trials = np.linspace(0, 1, 21)[np.arange(21) * 8 % 21], 20_000
    draws = (draw(**{"seed": 0, "index": 0, counter: n}) for n in range(trials))
    seen = np.bincount([choose(logits, temperature, drawn) for drawn in draws], minlength=21)
    weights = np.exp(logits * 1000 / temperature)
    expected = trials * weights / weights.sum()
    assert ((seen - expected) ** 2 / expected).sum() < 45.3  # chi-squared, 20 degrees, p = 0.001


@pytest.mark.parametrize("size", [1, 15, 16, 17, 1000])
def test_choices_follow_the_spec(size):
    random = np.random.default_rng(size)
    for seed in range(50):
        logits = (random.standard_normal(size) * 3).astype(np.float32)
        temperature = int(random.choice([0, 1, 700, 2**32 - 1]))
        expected = reference.sample(logits, temperature, seed, 3)
        assert choose(logits, temperature, draw(seed, 3), padding=99) == expected


def test_greedy_takes_the_lowest_of_equal_ids():
    assert choose([-1.0] * 20 + [-0.0, 0.0] * 10, 0, 0.9) == 20


def test_the_extreme_draws_take_the_outermost_possible_tokens():
    logits = [-3e38, 3e38, 0, 3e38, -3e38]
    assert [choose(logits, 1000, drawn) for drawn in (0.0, 1 - 2**-53)] == [1, 3]


@pytest.mark.parametrize("temperature", [0, 1000])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 7, 18])
def test_a_logit_that_is_not_finite_gives_no_token(temperature, bad, place):
    assert choose(np.insert(np.zeros(18), place, bad), temperature, 0.5) == NOT_FINITE
