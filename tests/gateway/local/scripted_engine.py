"""SmolLM2's tokenizer and a template with tools, over a script in place of the weights.

The script sees only the prompt's text, as a model does. So its replies can be recomputed.
"""

import json
import re
from contextlib import contextmanager
from copy import copy
from unittest.mock import patch

from sakshi.adapters.config.policy import make_policy
from sakshi.adapters.gateway.local.gateway import LocalGateway
from sakshi.adapters.serving.orphans import served_run
from tests.gateway.wire import served


class Backend:
    def __init__(self, model, script):
        self._model, self._script, self._left = model, script, {}

    def add(self, reply):
        chat = self._model.chat
        self._model.prompts.append(prompt := chat.tokenizer.text(reply.job.prompt))
        said = self._script(prompt)
        self._left[reply] = iter([*chat.tokenizer.ids(said), min(chat.stop_tokens - {0})])

    def cancel(self, reply):
        self._model.cancelled.append(self._left.pop(reply))

    def step(self):
        self._model.before_pass()
        for reply, tokens in list(self._left.items()):
            reply.accept(next(tokens), bytes(32))
            if reply.outcome is not None:
                del self._left[reply]


def scripted(real, script):
    model = copy(real)
    model.prompts, model.cancelled, model.before_pass = [], [], lambda: None
    model._runner, model.close = lambda limits: Backend(model, script), lambda: None
    return model


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def results_in(prompt):
    """Those that have come since the user last spoke."""
    turns = re.findall(r"<\|im_start\|>user\n(.*?)<\|im_end\|>", prompt, re.DOTALL)
    last = max(at for at, turn in enumerate(turns) if not turn.startswith("The result of"))
    return turns[last], turns[last + 1 :]


def in_turn(*replies):
    """The next reply follows once each call of the one before has a result."""

    def script(prompt):
        heard = len(results_in(prompt)[1])
        for reply in replies[:-1]:
            if (heard := heard - reply.count("<tool_call>")) < 0:
                return reply
        return replies[-1]

    return script


@contextmanager
def serving(model, policy=None):
    rules = make_policy(policy, enforced=policy is not None)
    with served_run("gateway: test") as run:
        gateway = LocalGateway(run, rules, model, "someone/scripted")
        with served(gateway, closes=gateway) as http:
            http.run, http.timeout = run, 60
            yield http
    run.export("run.receipt", disclose="all")


def in_place_of_any_model(model):
    return patch("sakshi.adapters.receipts.recompute.load_model", lambda *_, **__: model)
