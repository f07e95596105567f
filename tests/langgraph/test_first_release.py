"""A run that the first release recorded still replays. `act` is the program that it ran."""

from pathlib import Path

import pytest
from pydantic import BaseModel

import sakshi
from sakshi.langgraph import Gate

RECEIPT = Path(__file__).with_name("first-release.receipt")
SIGNER = "e2cf7c7286a787393eef16ed9b34f0248827085c5277467defc297efaf5520b1"
BOOK = {"title": "Book", "type": "object", "properties": {"author": {}, "pin": {}}}
UNMEETABLE = {"limits": {"pay": {"amount": {"min": 0, "max_length": 3}}}}


class Bill(BaseModel):
    amount: int


def act(run, model=None, question="Bill me."):
    chat = Gate(run, ["pay"], policy=UNMEETABLE).model(model)
    with pytest.raises(sakshi.Denied):
        sakshi.Broker(run, ["pay"], {"pay": print}, policy=UNMEETABLE).call("pay", amount=1)
    return [
        chat.with_structured_output(Bill, method="json_mode").invoke(question),
        chat.with_structured_output(BOOK, include_raw=True).invoke("Which book?")["parsed"],
        chat.invoke("Hello.", bearer="made-up", author="Ada").text,
    ]


def test_structured_output_other_settings_and_a_limit_that_is_now_refused_replay():
    with sakshi.replay(RECEIPT, trust=[SIGNER]) as run:
        assert act(run) == [Bill(amount=5), {"author": "Ada"}, "Hi."]


def test_another_question_still_diverges():
    with pytest.raises(sakshi.Diverged), sakshi.replay(RECEIPT, trust=[SIGNER]) as run:
        act(run, question="Bill them.")
