"""The versions of the reasoning rules, by the points on which they differ."""

from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.versions import Versions


class Rules(Value):
    heeds_objections: bool = True  # whether unanswered evidence against a gate's grounds blocks it


VERSIONS = Versions({"reason/1": Rules(heeds_objections=False), "reason/2": Rules()})
NAMES = tuple(VERSIONS.by_name)
RULES = VERSIONS.newest
