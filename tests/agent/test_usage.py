"""The token counts that an exact reply states."""

from pathlib import Path

import pytest

from sakshi.adapters.agent.models import NO_SAMPLING
from sakshi.pipeline.content import Computation, Request, Usage, text_reply
from sakshi.pipeline.events.model import Exact, ModelDeclared, ModelReplied, ModelRequested
from sakshi.pipeline.events.run import RunClosed
from tests.make_golden.author import Author
from tests.support.cli import verdict


@pytest.mark.parametrize(
    ("usage", "withhold", "check"),
    [
        (Usage(3, 2), (), None),
        (Usage(None, 2), (), None),
        (Usage(4, 2), (), 9),
        (Usage(None, 0), (), 9),
        (Usage(4, 2), ["computation"], None),
    ],
)
def test_a_stated_count_is_the_number_of_the_computations_tokens(usage, withhold, check):
    run, made = Author("agent"), Computation((1, 2, 3), (4, 5), bytes(32))
    model = run.add(ModelDeclared(Exact("regime", bytes(32), bytes(32), None)))
    call = run.add(ModelRequested(model, None, 0, Request((), (), NO_SAMPLING, 0, b"")))
    run.add(ModelReplied(call, "stop", text_reply(b"Hi"), made, usage), withhold=withhold)
    Path("run.receipt").write_bytes(run.then(RunClosed()).receipt())
    assert verdict("run.receipt", exits=1 if check else 0)["check"] == check
