from contextlib import closing

import pytest

from sakshi.adapters.storage.location import open_store
from tests.engine.tiny import write_model
from tests.support.cli import start


@pytest.fixture
def model(tmp_path, kernels):
    return write_model(tmp_path / "model")


@pytest.fixture
def store(postgres):
    with closing(open_store()) as opened:
        yield opened


@pytest.fixture
def worker(postgres):
    """Starts workers in processes of their own, and ends them after the test."""
    started = []

    def begin(*options, **environ):
        started.append(start("worker", "--patience", 2, "--threads", 1, *options, **environ))
        return started[-1]

    yield begin
    for process in started:
        process.kill()
        process.communicate()
