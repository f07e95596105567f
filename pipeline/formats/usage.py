"""The token counts that an answer reports, under each provider's names."""

from sakshi.pipeline.content import Usage
from sakshi.pipeline.formats.fields import Fields

# Each name, with those beside it that count the cached tokens which it leaves out.
_INPUT: dict[str, tuple[str, ...]] = {
    "prompt_tokens": (),  # chat completions
    "input_tokens": ("cache_creation_input_tokens", "cache_read_input_tokens"),  # and Responses
    "promptTokenCount": (),  # Gemini
    "prompt_eval_count": (),  # Ollama
    "inputTokens": ("cacheReadInputTokens", "cacheWriteInputTokens"),  # Bedrock's Converse
    "inputTokenCount": ("cacheReadInputTokenCount", "cacheWriteInputTokenCount"),
    "inputTextTokenCount": (),
    "prompt_token_count": (),
    "promptTokens": (),  # the Vercel AI SDK
    "tokens_evaluated": (),  # llama.cpp
    "prompt_n": ("cache_n",),
}
_OUTPUT: dict[str, tuple[str, ...]] = {
    "completion_tokens": (),
    "output_tokens": (),
    "candidatesTokenCount": ("thoughtsTokenCount",),
    "eval_count": (),
    "outputTokens": (),
    "outputTokenCount": (),
    "generation_token_count": (),
    "completionTokens": (),
    "tokens_predicted": (),
    "predicted_n": (),
}
_MAX_COUNT = 1 << 40


def usage_in(fields: Fields) -> Usage | None:
    found = sorted(fields.named(*_INPUT, *_OUTPUT), key=lambda named: named[0].count("."))
    paths = [(path, field.name) for path, field in found]
    usage = Usage(_count(fields, paths, _INPUT), _count(fields, paths, _OUTPUT))
    return usage if usage.input or usage.output else None


def _count(
    fields: Fields, paths: list[tuple[str, str]], names: dict[str, tuple[str, ...]]
) -> int | None:
    """Zero is what a gateway writes when it has no figure."""
    for name, beside in names.items():
        for parent in (path.removesuffix(name) for path, last in paths if last == name):
            if total := sum(_largest(fields, parent + each) for each in (name, *beside)):
                return total
    return None


def _largest(fields: Fields, path: str) -> int:
    """A stream's counts are running totals."""
    values = fields.by_path[path].values if path in fields.by_path else []
    return max((v for v in values if type(v) is int and 0 <= v < _MAX_COUNT), default=0)
