"""From a config to its target, importing only the adapter that it names."""

from collections.abc import Callable, Mapping

from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.target import Target


def open_target(
    config: TargetConfig, environ: Mapping[str, str], progress: Callable[[str], None]
) -> Target:
    match config.adapter:
        case "openai":
            from sakshi.adapters.targets.openai import OpenAiTarget

            system, blocked = config.accepts_system, config.blocked_statuses
            return OpenAiTarget(config, environ, "target", system, blocked)
        case "http":
            from sakshi.adapters.targets.http import HttpTarget

            return HttpTarget(config, environ)
        case "local":
            from sakshi.adapters.targets.local import LocalTarget

            return LocalTarget(config, progress)
    from sakshi.adapters.targets.plugin import PluginTarget

    return PluginTarget(config, environ)
