"""The fuzz targets still reach what they are for. `make fuzz` does the searching."""

from random import Random

import pytest

from fuzz.mutation import mutated
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_accepts_a_seed_and_survives_some_mutations(name):
    target, random = TARGETS[name], Random(0)

    def scramble(data):
        at = random.randrange(len(data) + 1)
        return data[:at] + random.randbytes(1) + data[at + 1 :]

    seed = next(filter(target.run, target.seeds()))
    for _ in range(15):
        target.run(mutated(seed, target.form, random, scramble))
    assert not target.run(b"\xff")
