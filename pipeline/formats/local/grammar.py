"""The grammar that holds a reply to what was asked (specs/local-replies.md, 6).

Every text that it allows is read back, by the reader, as a reply of the kind that was asked for.
"""

from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.formats.local import styles
from sakshi.pipeline.formats.local.argument_rules import arguments_rule
from sakshi.pipeline.formats.local.lark import Lark
from sakshi.pipeline.formats.local.options import Asked, Named
from sakshi.pipeline.formats.local.styles import CallStyle, Style, opened_by

_GAP = r"/[ \n]{1,4}/?"


def grammar_of(style: Style, asked: Asked, prompt: str, special: dict[str, int]) -> str:
    """Empty if any reply will do. `special` has the tokens that a grammar must name by id."""
    options, calls = asked.options, style.calls if asked.tools else None
    limits_calls = options.tool_choice != "auto" or bool(options.strict)
    limits_calls = limits_calls or not (options.parallel_tool_calls or _is_single(calls))
    if options.schema is None and not (calls and limits_calls):
        return ""
    lark, opened = Lark(special), opened_by(style, prompt)
    made = _calls(lark, calls, asked) if calls and options.tool_choice != "none" else None
    if options.forces_a_call:
        answer = f"({made})"
    else:
        answer = _answer(lark, calls, asked, made, is_harmony=style.calls is styles.HARMONY)
    return lark.text(f"{_thinking(lark, style, prompt, opened)} {answer}")


def _is_single(calls: CallStyle | None) -> bool:
    return calls is not None and calls.between is None


def _thinking(lark: Lark, style: Style, prompt: str, opened: str) -> str:
    thinking = style.thinking
    if thinking is None or prompt.rstrip(styles.SPACE).endswith(thinking.closer):
        return ""
    rest = lark.until(thinking.closer)
    if style.calls is styles.HARMONY:
        start = lark.literal(styles.HARMONY_START)
        first = "" if opened else start
        return f"{first} ({lark.literal(_continued(thinking.opener))} {rest} {start})?"
    return f"{rest} {_GAP}" if opened else f"({lark.literal(thinking.opener)} {rest} {_GAP})?"


def _continued(text: str) -> str:
    return text.removeprefix(styles.HARMONY_START)


def _answer(
    lark: Lark, calls: CallStyle | None, asked: Asked, made: str | None, *, is_harmony: bool
) -> str:
    """Text, or the calls that are `made`, or both."""
    schema, final = asked.options.schema, ""
    if is_harmony:
        final = lark.literal(_continued(styles.FINAL_CHANNEL.opener))
    if schema is not None:
        if made and calls and calls.leading:
            raise ModelError(
                "This model writes its calls as bare JSON, so schema cannot be used with tools. "
                "Set tool_choice to none, or leave one of the two out."
            )
        words = lark.json(schema)
    else:
        assert calls is not None
        words = lark.free("<|end|>") if is_harmony else lark.free(*calls.openers)
        if made and not (is_harmony or calls.leading):
            opener = calls.openers[0]
            return f"({words} | {lark.until(opener)} {_calls(lark, calls, asked, opener)})"
    return f"({final} {words} | {made})" if made else f"{final} {words}"


def _calls(lark: Lark, style: CallStyle, asked: Asked, done: str = "") -> str:
    """One call or more, whose first text, `done`, is written already."""
    options = asked.options
    named = options.tool_choice.name if isinstance(options.tool_choice, Named) else None
    head, _, rest = _continued(style.call).partition(styles.NAME)
    middle, _, tail = rest.partition(styles.ARGUMENTS)
    each = []
    for name in [named] if named else asked.tools:
        before_id, has_id, after_id = (name + middle).partition(styles.ID)
        parts = [lark.literal(before_id), "/[A-Za-z0-9]{9}/" * bool(has_id), lark.literal(after_id)]
        arguments = arguments_rule(lark, style, name, asked.tools[name], name in options.strict)
        each.append(" ".join([*parts, arguments]))
    call = lark.rule(" | ".join(each))
    first = lark.literal((style.before + head).removeprefix(done))
    more = ""
    if style.between is not None and options.parallel_tool_calls and not named:
        more = f"({lark.literal(style.between + head)} {call} {lark.literal(tail)})*"
    return f"{first} {call} {lark.literal(tail)} {more} {lark.literal(style.after)}"
