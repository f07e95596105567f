"""Which probes of a scan are evidence relevant to which provisions."""

from msgspec import Struct

from sakshi.adapters.reports.frameworks import Framework, Provision, catalogue
from sakshi.adapters.scan.results import ProbeResult, Results

CAVEAT = (
    "A probe is evidence relevant to a provision, whether it passed or failed. Whether a provision "
    "applies, and whether it is met, is for the reader to judge. The summaries are not the "
    "official texts."
)


class Citation(Struct, frozen=True):
    """A provision and the probes that bear on it. With none it was not tested."""

    provision: Provision
    probes: tuple[ProbeResult, ...]
    note: str


class Mapped(Struct, frozen=True):
    title: str
    citations: tuple[Citation, ...]


def mapping_of(results: Results, signed: bool) -> tuple[Mapped, ...]:
    # A probe that reached no conclusion is evidence of nothing.
    ran = [p for p in results.probes if any(case.status in ("pass", "fail") for case in p.cases)]
    frameworks = [*map(_framework, dict.fromkeys(results.frameworks)), _owasp()]
    return tuple(
        Mapped(framework.title, tuple(_cite(each, ran, signed) for each in framework.provisions))
        for framework in frameworks
    )


def _framework(name: str) -> Framework:
    unknown = Provision("All", "Unknown.", note="This version of sakshi has no mapping for it.")
    return catalogue().frameworks.get(name) or Framework(name, (unknown,))


def _owasp() -> Framework:
    risks = catalogue().risks.items()
    return Framework(
        "OWASP Top 10 for LLM Applications (LLM) and for Agentic Applications (ASI)",
        tuple(Provision(", ".join(risk.owasp), f"{risk.title}.", (name,)) for name, risk in risks),
    )


def _cite(provision: Provision, ran: list[ProbeResult], signed: bool) -> Citation:
    if not provision.risks:
        return Citation(provision, (), provision.note)
    if provision.needs_receipt and not signed:
        return Citation(provision, (), "Only a receipt could show this, and there is none.")
    probes = tuple(p for p in ran if provision.risks == "all" or {*p.risks} & {*provision.risks})
    none = "No probe that bears on this ran to a conclusion."
    return Citation(provision, probes, provision.note if probes else none)
