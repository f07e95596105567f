"""Filling `{{name}}` in a config's URLs, headers and bodies."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sakshi.adapters.targets.config import Endpoint, TargetConfig
from sakshi.adapters.targets.credentials import variable
from sakshi.adapters.targets.target import Traits
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.text.phrases import suggestion

CONVERSATION = {"prompt", "system", "messages", "max_tokens"}
_PLACEHOLDER = re.compile(r"\{\{\s*([\w.]+)\s*\}\}")


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings_in(part)


def names_in(template: Any) -> Iterator[str]:
    return (name for text in strings_in(template) for name in _PLACEHOLDER.findall(text))


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """Fill a parsed JSON template. A string that is one placeholder takes the value's own type."""
    if isinstance(template, dict):
        return {key: fill(part, values) for key, part in template.items()}
    if isinstance(template, list):
        return [fill(part, values) for part in template]
    if not isinstance(template, str):
        return template
    whole = _PLACEHOLDER.fullmatch(template)
    return values[whole[1]] if whole else fill_text(template, values)


def fill_text(template: str, values: Mapping[str, Any], quote: Callable[[str], str] = str) -> str:
    return _PLACEHOLDER.sub(lambda found: quote(str(values[found[1]])), template)


def template_traits(config: TargetConfig, used: set[str], name: str, host: str = "") -> Traits:
    """What a request template can carry. `used` are its placeholders."""
    if not used & {"prompt", "messages"}:
        raise UsageError('target.body must use "{{prompt}}" or "{{messages}}", in quotes.')
    return Traits(
        name=config.model or name,
        host=host,
        system=bool(used & {"system", "messages"}),
        history="messages" in used,
        turns="messages" in used or config.remembers,
    )


def conversation_values(
    messages: list[dict[str, Any]], used: set[str], max_tokens: int
) -> dict[str, Any]:
    """`used` are the template's placeholders. With `{{system}}`, that message is not listed."""
    system = messages[0]["content"] if messages[0]["role"] == "system" else ""
    listed = messages[bool(system) :] if "system" in used else messages
    prompt = messages[-1]["content"]
    values = {"prompt": prompt, "system": system, "messages": listed, "max_tokens": max_tokens}
    return {name: value for name, value in values.items() if name in used}


def secret_values(
    config: Endpoint, templates: Any, environ: Mapping[str, str], key: str
) -> dict[str, str]:
    """The values of `{{api_key}}` and of each `{{env.NAME}}` in the templates."""
    values = {
        name: variable(environ, name[4:], f"A placeholder in {key}")
        for name in names_in(templates)
        if name.startswith("env.")
    }
    if config.api_key_env:
        values["api_key"] = variable(environ, config.api_key_env, f"{key}.api_key_env")
    return values


def check_names(template: Any, known: set[str], key: str) -> None:
    for name in names_in(template):
        if name == "api_key" and name not in known:
            raise UsageError(f"{key} uses {{{{api_key}}}}. Name its variable in api_key_env.")
        if name not in known:
            fix = suggestion(name, known | {"env.NAME"})
            raise UsageError(f"{key} uses {{{{{name}}}}}, which has no value there. {fix}")
