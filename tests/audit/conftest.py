import pytest

from tests.support.authority import Authority
from tests.support.cli import configure, results, sakshi
from tests.support.endpoint import REFUSAL, attacks


@pytest.fixture
def authority(tmp_path):
    with Authority(tmp_path / "authority") as running:
        yield running


@pytest.fixture
def scan(serve):
    def run(*options, leaks=False):
        configure(serve(attacks(lambda asked: asked.secret if leaks else REFUSAL)))
        sakshi("scan", *options, exits=int(leaks))
        return results()["run"]

    return run
