import pytest

from sakshi.engine import load_model
from tests.gateway.local.scripted_engine import in_place_of_any_model, scripted
from tests.support.cli import verdict


@pytest.fixture(scope="session")
def real(smollm_with_tools):
    with load_model(str(smollm_with_tools()), threads=1) as model:
        yield model


@pytest.fixture
def script(real):
    """Gives a model that follows a script, and that `verify` then recomputes with."""
    patches = []

    def follow(script):
        model = scripted(real, script)
        patches.append(in_place_of_any_model(model))
        patches[-1].start()
        return model

    yield follow
    for each in reversed(patches):
        each.stop()


@pytest.fixture
def recomputed():
    return lambda *options, exits=0: verdict("run.receipt", "--recompute", *options, exits=exits)
