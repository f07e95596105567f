"""`sakshi generate`."""

from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from sakshi.adapters.cli import completion, draft_options, output
from sakshi.adapters.cli.output import say_json
from sakshi.adapters.system import terminal
from sakshi.adapters.system.terminal import note
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.text.escaping import escape_controls

if TYPE_CHECKING:
    from sakshi.pipeline.formats.local.reader import Piece

_SHARE = click.FloatRange(0, 1)
_FILE: dict[str, Any] = {"metavar": "FILE", "shell_complete": completion.files}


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
@click.option("--top-k", type=click.IntRange(0, 2**32 - 1), help="Draw from this many tokens.")
@click.option("--top-p", type=_SHARE, help="Draw from the fewest tokens that are this likely.")
@click.option("--min-p", type=_SHARE, help="Drop tokens below this share of the likeliest's odds.")
@click.option(
    "--stop", multiple=True, metavar="TEXT", help="End the reply before this. Repeatable."
)
@click.option("--schema", **_FILE, help="A JSON Schema that the reply must fit.")
@click.option("--tools", **_FILE, help="A JSON list of tools to offer. No call is run.")
@click.option("--tool-choice", metavar="CHOICE", help="auto, none, required or a tool's name.")
@click.option("--thinking/--no-thinking", default=None, help="[default: the model's own]")
@click.option("--reasoning-effort", metavar="LEVEL", help="Such as low, for a model that takes it.")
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
    threads: int | None,
    draft_model: str | None,
    no_drafts: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Make one recorded call to a local model."""
    if not 0 <= settings["temperature"] <= 10:
        raise UsageError("--temperature must be from 0 to 10.")
    drafts = draft_options.drafts_of(draft_model, no_drafts)
    from sakshi.adapters.agent.generate import generate as call
    from sakshi.adapters.agent.local_request import local_request
    from sakshi.adapters.models.conversions import recorded_name
    from sakshi.adapters.models.local import load_model
    from sakshi.adapters.storage.location import open_store
    from sakshi.pipeline.formats.local.unparsed import has_unparsed_call
    from sakshi.pipeline.store.codec import readable

    settings |= {key: _json_in(settings[key], f"the {key} file") for key in ("schema", "tools")}
    settings["stop"] = settings["stop"] or None
    opening = [] if system is None else [{"role": "system", "content": system}]
    request = local_request([*opening, {"role": "user", "content": prompt}], settings)
    shown = _Shown()
    show = None if as_json else shown.add
    with (
        load_model(name, backend=backend, threads=threads, drafts=drafts, progress=note) as model,
        closing(open_store()) as store,
    ):
        run, (finish, reply, done, _) = call(store, model, recorded_name(name), request, show)
    calls = [
        {"id": readable(c.id), "name": readable(c.name), "arguments": readable(c.arguments)}
        for c in reply.tool_calls
    ]
    text, unparsed = readable(reply.text), has_unparsed_call(reply)
    if as_json:
        result = {"run": run.hex(), "text": text, "tokens": done.tokens, "finish": finish}
        result |= {"reasoning": readable(reply.reasoning), "tool_calls": calls}
        say_json(result | {"unparsed_call": unparsed, "model_digest": done.digest.hex()})
        return
    shown.finish()
    lines = [""] * bool(text) + [f"{c['name']}({c['arguments']})" for c in calls]
    terminal.write(escape_controls("\n".join(lines)) + "\n")
    cut = ", cut off by the token limit" * (finish == "length")
    cut += ", with a tool call that does not parse" * unparsed
    note(f"Recorded as run {run.hex()[:12]}: {len(done.tokens)} tokens{cut}.")


def _json_in(name: str | None, what: str) -> Any:
    from sakshi.adapters.config.document_nodes import json_value
    from sakshi.adapters.system.files import path_of, read_text

    if name is None:
        return None
    if (value := json_value(path := path_of(name), read_text(path, what))) is None:
        raise UsageError(f"{path} is empty. It must hold JSON.")
    return value


class _Shown:
    """Reasoning goes to standard error, so that only the answer is piped on."""

    def __init__(self) -> None:
        self._is_reasoning = False

    def add(self, piece: "Piece") -> None:
        self._is_reasoning = self._is_reasoning or bool(piece.reasoning)
        terminal.write(escape_controls(piece.reasoning), err=True)
        if piece.text:
            self.finish()
            terminal.write(escape_controls(piece.text))

    def finish(self) -> None:
        terminal.write("\n" * self._is_reasoning, err=True)
        self._is_reasoning = False
