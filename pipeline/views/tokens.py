"""How many tokens a model call used."""

from sakshi.pipeline.content import NO_USAGE, Usage
from sakshi.pipeline.events.model import ModelReplied


def usage_of(event: ModelReplied) -> Usage:
    """A local model's tokens are counted from its computation. Any others are as reported."""
    if (made := event.computation) and made.prompt:
        return Usage(len(made.prompt), len(made.tokens))
    return event.usage or NO_USAGE


def added(one: Usage, other: Usage) -> Usage:
    """A figure stays None until either side has one, so that unknown is never shown as zero."""
    return Usage(_sum(one.input, other.input), _sum(one.output, other.output))


def usage_text(usage: Usage) -> str:
    """Such as "1,200 in, 35 out". Empty if neither is known."""
    figures = {"in": usage.input, "out": usage.output}
    return ", ".join(f"{count:,} {way}" for way, count in figures.items() if count is not None)


def _sum(one: int | None, other: int | None) -> int | None:
    return other if one is None else one + (other or 0)
