"""Between model events and the exact engine. Recording and recomputing share these conversions."""

from pathlib import Path
from typing import TYPE_CHECKING

from sakshi.pipeline.content import Computation, Reply, Request, text_reply
from sakshi.pipeline.engine.jobs import Generation, Job
from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.events import Exact, Finish
from sakshi.pipeline.stages.model.calls import as_sent
from sakshi.pipeline.store.codec import opaque, readable

if TYPE_CHECKING:
    from sakshi.adapters.models.local import LocalModel


def exact_of(model: "LocalModel") -> Exact:
    return Exact(model.regime, model.weights, model.tokenizer)


def job_of(model: "LocalModel", preamble: bytes, request: Request) -> Job:
    messages = as_sent(preamble, request)
    if request.options:
        raise ModelError("The exact engine takes only max_tokens, temperature and seed.")
    if request.tools or any(m.tool_calls or m.role == "tool" for m in messages):
        raise ModelError("The exact engine cannot offer tools to a model.")
    prompt = model.prompt_tokens([{"role": m.role, "content": readable(m.text)} for m in messages])
    sampling = request.sampling
    return Job(prompt, sampling.max_tokens, sampling.temperature or 0, request.seed)


def result_of(
    model: "LocalModel", job: Job, generation: Generation
) -> tuple[Finish, Reply, Computation]:
    return (
        "stop" if generation.stopped else "length",
        text_reply(opaque(model.text(generation.tokens))),
        Computation(job.prompt, generation.tokens, generation.digest),
    )


def complete(model: "LocalModel", request: Request) -> tuple[Finish, Reply, Computation]:
    job, batch = job_of(model, b"", request), model.batch()
    batch.add(None, job)
    while not (finished := batch.advance()):
        pass
    return result_of(model, job, finished[0][1])


def recorded_name(model: str) -> str:
    """A folder is recorded by its full path, so that a recomputation finds it from anywhere."""
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model
