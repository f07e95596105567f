import pytest

from tests.support.reasoning import User


@pytest.fixture
def connect():
    """Makes connections to the home's store, as separate clients would."""
    made = []

    def connection(*arguments, **options):
        made.append(User(*arguments, **options))
        return made[-1]

    yield connection
    for user in made:
        user.connection.close()


@pytest.fixture
def user(connect):
    return connect()
