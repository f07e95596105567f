from collections.abc import Iterator
from pathlib import Path

import pytest

from sakshi.adapters.models.local import LoadedModel, load_model
from sakshi.pipeline.engine.pass_cost import PassCost
from sakshi.pipeline.engine.workspace import TokenSpan
from tests.engine.scheduling import watch_passes
from tests.engine.tiny import write_model


@pytest.fixture(scope="module", autouse=True)
def _compiled(kernels: None) -> None:
    """Every test here is `heavy`, so `make test-fast` does not even import this folder."""


@pytest.fixture
def cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty cache for weights. The machine code still comes from the user's own."""
    monkeypatch.setenv("SAKSHI_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def passes(monkeypatch: pytest.MonkeyPatch) -> list[list[TokenSpan]]:
    """Drafts are then chosen by a pass's usual cost, whatever this machine's timing has been."""
    monkeypatch.setattr(
        PassCost, "fixed", property(lambda cost: cost._usual, lambda *_: None), False
    )
    return watch_passes(monkeypatch)


@pytest.fixture
def folder(tmp_path: Path, cache: Path) -> Path:
    return write_model(tmp_path / "model")


@pytest.fixture
def tiny(folder: Path) -> Iterator[LoadedModel]:
    with load_model(str(folder), threads=2) as model:
        yield model
