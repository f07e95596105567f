import gc
import os
import signal
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.cli import SMOLLM, missing, one_worker_at_a_time
from tests.support.endpoint import Endpoint

pytest_plugins = ["tests.support.heavy"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would each process that a test interrupts."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Or each full garbage collection walks every test and every library that they import."""
    gc.freeze()


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    """A retry waits for milliseconds. A wait that an endpoint asks for stays as long as it is."""
    monkeypatch.setattr("sakshi.adapters.scan.rate_limiter._FIRST_BACKOFF_S", 0.005)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has a home and a working folder of its own, and none of the user's settings."""
    for name in ("SAKSHI_STORE", "SAKSHI_SIGNING_KEY", "SAKSHI_APPROVER_KEY", "VIVEKA_DB_DIR"):
        monkeypatch.delenv(name, raising=False)
    for name in [name for name in os.environ if name.startswith(("OTEL_", "TRACEPARENT"))]:
        monkeypatch.delenv(name)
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
def kernels(heavy_part):
    """Compile the engine now, so that no test with a deadline waits for that."""
    from sakshi.adapters.models.machine_code import CODE

    with one_worker_at_a_time("kernels"):
        CODE.prepare(["Q8_0"], print)


@pytest.fixture(scope="session")
def smollm(kernels):
    """The real model. The first worker downloads and quantises it, and the others wait."""
    from sakshi.adapters.models.local import load_model

    with one_worker_at_a_time("smollm"):
        model = load_model(SMOLLM)
    with model:
        yield model


@pytest.fixture(scope="session")
def smollm_with_tools(kernels):
    """Gives the folder of SmolLM2 "135M" or "360M", with a template that has tools and thinking."""
    from tests.support.tool_template import with_tools

    return with_tools


@pytest.fixture(scope="session")
def postgres_server(heavy_part):
    """Each worker has its own server, since some tests crash it."""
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


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.heavy)])
def each_store(request):
    """Run the test once with each lasting store as the default one."""
    if request.param == "postgres":
        request.getfixturevalue("postgres")
    return request.param
