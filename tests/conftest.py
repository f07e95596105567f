from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.cli import missing
from tests.support.endpoint import Endpoint

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has a home and a working folder of its own, and none of the user's settings."""
    for name in ("SAKSHI_STORE", "SAKSHI_SIGNING_KEY", "VIVEKA_DB_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("SAKSHI_HOME", str(tmp_path / "home"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "home"


@pytest.fixture
def move_home(tmp_path, monkeypatch):
    """Go to an empty home, as an auditor or a new CI job would have."""

    def move(name="elsewhere"):
        monkeypatch.setenv("SAKSHI_HOME", str(tmp_path / name))
        return tmp_path / name

    return move


@pytest.fixture
def serve():
    with ExitStack() as endpoints:
        yield lambda behave, **options: endpoints.enter_context(Endpoint(behave, **options))


@pytest.fixture(scope="session")
def postgres_server():
    from tests.support.postgres import Server, programs

    if not programs():
        missing("PostgreSQL")
    # No test cuts the power. The slow WAL writer makes a crash lose what was not synced.
    with Server("fsync=off", "wal_writer_delay=10s") as server:
        yield server


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    """Point SAKSHI_STORE at an empty PostgreSQL database, and give its URL."""
    monkeypatch.setenv("SAKSHI_STORE", url := postgres_server.new_database())
    yield url
    postgres_server.drop_database(url)


@pytest.fixture(params=["sqlite", "postgres"])
def each_store(request):
    """Run the test once with each lasting store as the default one."""
    if request.param == "postgres":
        request.getfixturevalue("postgres")
    return request.param
