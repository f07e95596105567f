import numpy as np
import pytest

from sakshi.adapters.models.machine_code import CODE
from sakshi.pipeline.engine.jobs import Job
from sakshi.pipeline.engine.sampler import (
    NONE_ALLOWED,
    NOT_FINITE,
    PLAIN,
    Sampler,
    draw,
    mask_without,
)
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


def pick(logits, temperature=1000, seed=0, banned=(), **filters):
    padded, size = np.append(logits, [99] * 16).astype(np.float32), len(logits)
    masks = [mask_without(tokens, size) for tokens in banned]
    return Sampler(CODE, size).token(padded, Job((), 1, temperature, seed, **filters), 3, *masks)


@pytest.mark.parametrize("size", [1, 15, 16, 17, 33, 1000, 20_000])
def test_filters_and_masks_follow_the_spec(size):
    random = np.random.default_rng(size)
    for seed in range(40 if size > 1000 else 400):
        logits = random.standard_normal(size) * random.choice([0, 0.1, 3, 30])
        logits = (logits.round() if seed % 2 else logits).astype(np.float32)  # with many ties
        temperature = int(random.choice([0, 1, 700, 1000, 5000, 2**32 - 1]))
        filters = {
            "top_k": int(random.choice([0, 0, 0, 1, 2, 40, size // 2, size, 2**32 - 1])),
            "top_p": int(random.choice([10**6, 10**6, 0, 1, 500_000, 900_000, 999_999])),
            "min_p": int(random.choice([0, 0, 0, 1, 50_000, 10**6])),
        }
        allowed = random.random(size) < random.choice([1, 1, 0.99, 0.5, 0.01])
        allowed[seed % size] = True
        banned = [] if allowed.all() else np.array_split(np.flatnonzero(~allowed), 2)
        expected = reference.sample(logits, temperature, seed, 3, **filters, allowed=allowed)
        assert pick(logits, temperature, seed, banned, **filters) == expected


@pytest.mark.parametrize(
    ("options", "possible"),
    [
        ({}, {0, 1, 2, 3, 4}),
        ({"top_k": 2}, {1, 3}),  # of equals, the lower id
        ({"top_p": 0}, {3}),
        ({"top_p": 700_000}, {1, 3, 4}),
        ({"top_k": 3, "top_p": 700_000}, {1, 3}),  # top-p is a share of what top-k left
        ({"min_p": 400_000}, {1, 3, 4}),
        ({"min_p": 400_000, "top_p": 700_000}, {1, 3, 4}),  # and min-p comes after it
        ({"min_p": 400_000, "temperature": 500}, {3}),
        ({"top_k": 2, "banned": [[3]]}, {1, 4}),  # the mask comes first
        ({"temperature": 0, "banned": [[3]]}, {1}),
    ],
)
def test_what_each_filter_leaves(options, possible):
    logits = np.log([0.1, 0.2, 0.1, 0.4, 0.2])
    assert {pick(logits, seed=seed, **options) for seed in range(200)} == possible


def test_top_p_is_met_exactly_and_does_not_overflow():
    flat = np.zeros(2**18)
    assert {pick(flat[:4], seed=seed, top_p=500_000) for seed in range(50)} == {0, 1}
    assert {pick(flat[:4], seed=seed, top_p=500_001) for seed in range(50)} == {0, 1, 2}
    assert pick(flat, top_p=750_000) == int(draw(0, 3) * 3 * 2**16)


def test_a_mask_hides_no_overflow_and_may_leave_nothing():
    assert pick([np.nan, 0], banned=[[0]]) == NOT_FINITE
    assert pick([0, 0], banned=[[0], [1]]) == NONE_ALLOWED
