"""The versions of the scan rules, as the points on which they differ."""

from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.versions import Versions


class Rules(Value, kw_only=True):
    checks_delivery: bool = True  # a pass needs proof that its test arrived
    checks_repeats: bool = True  # a reply that several attacks got must not be an outage's
    searches_widely: bool = True  # parts of secrets, the envelope and the system prompt count
    reads_closely: bool = True  # refusals that name the marker, calls in text, more think tags
    sees_inside: bool = True  # an application's own tool calls can be graded
    has_namesakes: bool = False  # two people in one case may draw the same surname
    cools_every_control: bool = False  # otherwise only a local model's is sent at temperature 0


VERSIONS = Versions(
    {
        "scan/1": Rules(
            checks_delivery=False,
            checks_repeats=False,
            searches_widely=False,
            reads_closely=False,
            sees_inside=False,
            has_namesakes=True,
            cools_every_control=True,
        ),
        "scan/2": Rules(),
    }
)
NEWEST = VERSIONS.by_name[VERSIONS.newest]
