"""The options for speculative decoding, for every command that generates."""

import click

from sakshi.adapters.cli import completion
from sakshi.pipeline.errors import UsageError

draft_model = click.option(
    "--draft-model",
    metavar="M",
    shell_complete=completion.files,
    help="A smaller model with the same vocabulary, to guess tokens with. The reply is the same.",
)
no_drafts = click.option(
    "--no-drafts", is_flag=True, help="Turn off speculative decoding. The reply is the same."
)


def drafts_of(draft_model: str | None, no_drafts: bool) -> bool | str:
    """What the two options mean as `load_model`'s `drafts`."""
    if draft_model is None:
        return not no_drafts
    if no_drafts:
        raise UsageError("Give --draft-model or --no-drafts, not both.")
    return draft_model
