"""`sakshi generate`."""

from contextlib import closing

import click

from sakshi.adapters.cli import completion, draft_options, output
from sakshi.adapters.cli.output import say_json
from sakshi.adapters.system import terminal
from sakshi.adapters.system.terminal import note
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.text.escaping import escape_controls


@click.command()
@click.option(
    "--model",
    "name",
    required=True,
    metavar="M",
    shell_complete=completion.files,
    help="A Hugging Face id, a folder or a GGUF file.",
)
@click.option(
    "--backend", type=click.Choice(["exact", "llama"]), default="exact", show_default=True
)
@click.option("--prompt", required=True, help="The user's message.")
@click.option("--system", help="A system prompt. [default: the model's own]")
@click.option("--max-tokens", type=click.IntRange(1, 1_000_000), default=256, show_default=True)
@click.option(
    "--temperature",
    type=float,
    default=0.0,
    help="Sampling temperature, from 0 to 10. [default: 0]",
)
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, show_default=True)
@click.option(
    "--threads",
    type=click.IntRange(1, 256),
    help="Threads to use. The exact engine's reply is the same with any number.",
)
@draft_options.draft_model
@draft_options.no_drafts
@output.as_json
def generate(
    name: str,
    backend: str,
    prompt: str,
    system: str | None,
    max_tokens: int,
    temperature: float,
    seed: int,
    threads: int | None,
    draft_model: str | None,
    no_drafts: bool,
    as_json: bool,
) -> None:
    """Make one recorded call to a local model."""
    if not 0 <= temperature <= 10:
        raise UsageError("--temperature must be from 0 to 10.")
    drafts = draft_options.drafts_of(draft_model, no_drafts)
    from sakshi.adapters.agent.generate import generate as call
    from sakshi.adapters.models.conversions import recorded_name
    from sakshi.adapters.models.local import load_model
    from sakshi.adapters.storage.location import open_store
    from sakshi.pipeline.content import Request, Sampling, message
    from sakshi.pipeline.store.codec import opaque, readable

    opening = [] if system is None else [message("system", opaque(system))]
    sampling = Sampling(max_tokens, round(temperature * 1000), None)
    request = Request((*opening, message("user", opaque(prompt))), (), sampling, seed, b"")
    show = None if as_json else lambda piece: terminal.write(escape_controls(piece.text))
    with (
        load_model(name, backend=backend, threads=threads, drafts=drafts, progress=note) as model,
        closing(open_store()) as store,
    ):
        run, (finish, reply, done, _) = call(store, model, recorded_name(name), request, show)
    text = readable(reply.text)
    if as_json:
        result = {"run": run.hex(), "text": text, "tokens": done.tokens, "finish": finish}
        say_json(result | {"model_digest": done.digest.hex()})
        return
    terminal.write("\n")
    cut = ", cut off by the token limit" * (finish == "length")
    note(f"Recorded as run {run.hex()[:12]}: {len(done.tokens)} tokens{cut}.")
