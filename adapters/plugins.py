"""Extensions that other packages register under the `sakshi.*` entry-point groups."""

from collections.abc import Iterable
from typing import Any, Literal

from sakshi.adapters.documents import suggestion
from sakshi.pipeline.errors import UsageError

Kind = Literal["suite", "detector", "target", "reporter"]


def load_plugin(kind: Kind, name: str, what: str, built_in: Iterable[str] = ()) -> Any:
    """Only the plugin that was asked for is imported, so a broken one harms nothing else."""
    from importlib.metadata import entry_points

    installed = entry_points(group=f"sakshi.{kind}s")
    if name not in installed.names:
        known = [*built_in, *installed.names]
        fix = suggestion(name, known) if known else "Install the plugin that provides it."
        raise UsageError(f"There is no {what} {name!r}. {fix}")
    try:
        return installed[name].load()
    except Exception as error:
        raise UsageError(f"The {kind} plugin {name!r} failed to load: {error!r}") from error
