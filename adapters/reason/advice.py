"""Adding the most useful next step to the reply of a call that wrote to a session."""

from collections import OrderedDict

from sakshi.adapters.reason.draft import Draft
from sakshi.adapters.reason.lenses_and_ladder import LENSES, STEP_CUES, STEPS
from sakshi.pipeline.views.reason.lenses import OPEN
from sakshi.pipeline.views.reason.next_step import Adviser, worded
from sakshi.pipeline.views.reason.session import ToolOutput

_SESSIONS_KEPT = 32
_GO_ON = "Nothing new to raise. Go on."
_CONCLUDE = "Give your conclusion, and say what would change it."
_CONCLUDE_OPENLY = "Give your conclusion, and say that it leaves the items in stillOpen unsettled."


class Advice:
    """It remembers what one connection was told. A new one hears of each open gap afresh."""

    def __init__(self) -> None:
        self._advisers: OrderedDict[bytes, Adviser] = OrderedDict()

    def added_to(self, reply: ToolOutput, draft: Draft) -> ToolOutput:
        first = len(draft.before.graph.events)
        adviser, question = self._adviser(draft.run_id, first), None
        if gap := adviser.choose(draft, first, draft.time):
            reply["nextStep"], question = worded(draft, gap, STEPS[gap.kind])
        if "thoughtNumber" not in reply:
            return reply
        if others := adviser.still_open(gap):
            reply["stillOpen"] = draft.ids(others)
        if reply["lens"] != OPEN or "detectedLens" not in reply:
            return reply
        # The thought called for no lens, and that lens's prompt says the same to every thought.
        if gap:
            lens = STEPS[gap.kind].lens
            return reply | {"prompt": question, "nextLenses": [lens, LENSES[lens].next[0]]}
        if not reply["nextThoughtNeeded"]:
            return reply | {"prompt": _CONCLUDE_OPENLY if others else _CONCLUDE}
        was_prompted, adviser.was_prompted = adviser.was_prompted, True
        return reply | {"prompt": _GO_ON} if was_prompted or others else reply

    def _adviser(self, run: bytes, size: int) -> Adviser:
        known = self._advisers.pop(run, None)
        if known is None or known.agenda.size > size:  # as after a restore
            known = Adviser(STEPS, STEP_CUES)
        self._advisers[run] = known
        if len(self._advisers) > _SESSIONS_KEPT:
            self._advisers.popitem(last=False)
        return known
