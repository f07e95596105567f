"""`make architectures`: each family at its released widths. `make test` leaves it out."""

import shutil

import pytest

from tests.engine.families import RELEASED
from tests.engine.test_converted import as_llama_cpp_runs_it, assert_like_llama_cpp


@pytest.mark.parametrize("name", RELEASED)
def test_llama_cpps_logits_at_real_widths(name):
    model = as_llama_cpp_runs_it(name, real=True)
    try:
        assert_like_llama_cpp(model)
    finally:
        shutil.rmtree(model.folder)  # several gigabytes
