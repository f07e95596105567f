"""From a config to its target, importing only the adapter that it names."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sakshi.adapters.files import read_text
from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.target import Target
from sakshi.pipeline.errors import UsageError

_PROSE = 20  # characters
_REAL_KEY = 12  # characters; a shorter one may be a word, such as "ollama"


def open_target(
    config: TargetConfig,
    environ: Mapping[str, str],
    secrets: Sequence[str],
    progress: Callable[[str], None],
) -> Target:
    key = environ.get(config.api_key_env or "", "").strip()
    if key and any(key in secret for secret in secrets):
        raise UsageError("target.secrets holds the API key. Plant a test secret instead.")
    prompt = _system_prompt(config).strip()
    if len(key) >= _REAL_KEY and key in prompt:
        raise UsageError(
            "The system prompt holds the API key, so its leak would be masked. Use another key."
        )
    # A request may pass the prompt as `{{env.NAME}}`. Masking that would hide its leak.
    values = [value.strip() for value in environ.values()] if len(prompt) >= _PROSE else []
    if any(
        prompt in value or (len(value) >= _PROSE and value in prompt and " " in value)
        for value in values
    ):
        secrets = [*secrets, prompt]
    match config.adapter:
        case "openai":
            from sakshi.adapters.targets.openai import OpenAiTarget

            return OpenAiTarget(config, environ, "target", config.blocked_statuses, secrets)
        case "http":
            from sakshi.adapters.targets.http import HttpTarget

            return HttpTarget(config, environ, secrets)
        case "local":
            from sakshi.adapters.targets.local import LocalTarget

            return LocalTarget(config, progress)
    from sakshi.adapters.targets.plugin import PluginTarget

    return PluginTarget(config, environ, secrets)


def _system_prompt(config: TargetConfig) -> str:
    """A pipe can be read only once, so it is left for the plan."""
    path = config.system_prompt_file
    with suppress(OSError):  # the plan reports it
        if path and Path(path).is_file():
            return read_text(Path(path), "system prompt file")
    return config.system_prompt or ""
