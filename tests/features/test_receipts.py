"""What a receipt binds, and the separate questions that its verdict answers, from Python."""

from contextlib import suppress
from pathlib import Path

import pytest

import sakshi

RECEIPT = Path("run.receipt")


@pytest.fixture
def run():
    with sakshi.record("agent", program=b"source") as run, suppress(sakshi.Denied):
        broker = sakshi.Broker(run, ["read"], {"read": lambda path: "a result", "send": print})
        run.entropy("dice", lambda: "a draw")
        sakshi.HostedModel(run, "m", lambda messages: "a reply", provider="p").chat("a prompt")
        broker.call("read", path="an argument")
        broker.call("send", to="a recipient")
    run.export(RECEIPT, disclose="all")
    return run


def test_a_stranger_learns_integrity_and_only_a_pinned_key_gives_authority(run, move_home):
    def answers(**options):
        verdict = sakshi.verify(RECEIPT, **options)
        return verdict.integrity_ok, verdict.authority_ok, verdict.ok

    move_home()
    assert answers() == (True, None, False)
    assert answers(integrity_only=True) == (True, None, True)
    assert answers(trust=["ab" * 32, run.public_key]) == (True, True, True)
    assert answers(trust=["ab" * 32]) == (True, False, False)


def test_a_program_may_be_given_as_bytes(run):
    assert sakshi.verify(RECEIPT, program=b"source").program_ok
    assert sakshi.verify(RECEIPT, program=b"sauce").program_ok is False


@pytest.mark.parametrize(
    "text", [b"a draw", b"a prompt", b"a reply", b"an argument", b"a result", b"a recipient"]
)
def test_each_kind_of_content_is_bound_and_withheld_by_default(run, text):
    RECEIPT.write_bytes(RECEIPT.read_bytes().replace(text, text.upper()))
    assert sakshi.verify(RECEIPT).integrity_ok is False
    run.export("bare.receipt")
    assert text not in Path("bare.receipt").read_bytes()
