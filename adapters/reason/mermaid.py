"""A session's graph as a Mermaid flowchart."""

import re

from sakshi.adapters.inert import one_line
from sakshi.adapters.reason.edges import edges
from sakshi.adapters.reason.view import View, clipped
from sakshi.pipeline.stages.reason.step import ITEMS

# Mermaid reads "direction TB" as a command even inside quotes, so that space is escaped too.
_ACTIVE = re.compile(r"[^\w ,.?-]|_|(?<=direction) ")
_SHAPES = {"gate": ("{{", "}}"), "thought": ("(", ")"), "evidence": ("[(", ")]")}


def mermaid(view: View) -> str:
    graph = view.graph
    lines = ["flowchart LR", "classDef fallen stroke:#a8231b,stroke-dasharray:4"]
    lines.append("classDef shaken stroke:#805400,stroke-width:3px")
    for at in view.items(*ITEMS):
        kind = graph.kind(at) or ""
        left, right = _SHAPES.get(kind, ("[", "]"))
        style = ":::fallen" if graph.fallen(at) else ":::shaken" * (at in graph.shaken)
        lines.append(f'n{at}{left}"{kind} {at}. {_label(view.text(at))}"{right}{style}')
    lines += [
        f"n{gate} -.- n{at}" for gate, all in sorted(graph.requirements.items()) for at in all
    ]
    lenses: dict[str, int] = {}
    for source, type_, target in edges(graph):
        end = f"n{target}"
        if isinstance(target, str):
            end = f'lens{lenses.setdefault(target, len(lenses))}(["{_label(target)}"])'
        lines.append(f"n{source} -->|{type_}| {end}")
    return "\n  ".join(lines) + "\n"


def _label(text: str) -> str:
    """Every character that could be syntax or markup is written as its code."""
    return _ACTIVE.sub(lambda found: f"#{ord(found[0])};", one_line(clipped(text, 80)))
