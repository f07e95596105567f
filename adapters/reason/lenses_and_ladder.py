"""The lenses, the ways of being stuck and the next steps, as they ship in the package."""

from sakshi.adapters.system.package_data import load_data
from sakshi.pipeline.views.reason.cues import Spotter
from sakshi.pipeline.views.reason.lenses import Lens
from sakshi.pipeline.views.reason.next_step import Step
from sakshi.pipeline.views.reason.stuck import Rung

LENSES = load_data("reason/data/lenses.yaml", dict[str, Lens])
LENS_CUES = Spotter({name: lens.cues for name, lens in LENSES.items()})
RUNGS = load_data("reason/data/ladder.yaml", dict[str, Rung])
RUNG_CUES = Spotter({name: rung.cues for name, rung in RUNGS.items()})
STEPS = load_data("reason/data/next_steps.yaml", dict[str, Step])
STEP_CUES = Spotter({name: step.cues for name, step in STEPS.items()})
