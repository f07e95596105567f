"""Templates in which every value is escaped, so that none can be forgotten."""

from collections.abc import Callable

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sakshi.adapters.reports import mapping, report, signing, wording


def environment(escape: Callable[[str], str]) -> Environment:
    """`escape` is applied to each value printed, except `Markup`, which is ready to print."""
    templates = Environment(
        loader=PackageLoader("sakshi.adapters.reports", "."),
        autoescape=lambda name: ".html" in (name or ""),
        finalize=lambda value: value if isinstance(value, Markup) else escape(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(percent=wording.percent, interval=wording.interval)
    templates.globals.update(
        NOTICE=report.NOTICE,
        RATES=report.RATES,
        CAVEAT=mapping.CAVEAT,
        VERIFY_ADVICE=signing.VERIFY_ADVICE,
        VERIFY_COMMAND=signing.VERIFY_COMMAND,
    )
    return templates
