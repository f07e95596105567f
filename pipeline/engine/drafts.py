"""Speculative decoding: which guesses at the replies' next tokens are worth a row of the pass.

A pass reads every weight once, whatever its rows, so a few more rows cost little. The likeliest
guesses are added for as long as they raise the expected tokens for each unit of time. One reply
alone therefore tries guesses that a full pass would not. No guess can change a result.
"""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice

from sakshi.pipeline.engine.context_drafts import ContextIndex
from sakshi.pipeline.engine.grammar_drafts import Encoder, ForcedText
from sakshi.pipeline.engine.model_drafts import DraftModel
from sakshi.pipeline.engine.pass_cost import FIXED_COST, PassCost
from sakshi.pipeline.engine.reply import ActiveReply, ModelInfo
from sakshi.pipeline.engine.workspace import TokenSpan

MOST_DRAFTED = 15
"""Tokens for one reply in one pass."""

Drafts = dict[ActiveReply, list[int]]


class _Estimate:
    """The tokens that a pass should yield, and its cost in rows."""

    def __init__(self, rows: int, fixed: float) -> None:
        self._tokens, self._cost = float(rows), fixed + rows

    def add_if_better(self, tokens: float, cost: float) -> bool:
        if better := tokens * self._cost > self._tokens * cost:
            self._tokens, self._cost = self._tokens + tokens, self._cost + cost
        return better


class Drafter:
    """Drafts from each reply's grammar and context, and then from a smaller model if any."""

    def __init__(
        self, info: ModelInfo, encoder: Encoder, model: DraftModel | None, cost: PassCost
    ) -> None:
        self._info, self._encoder, self._model, self._cost = info, encoder, model, cost
        self._sources: dict[ActiveReply, tuple[ContextIndex, ForcedText | None]] = {}

    def propose(self, replies: Sequence[ActiveReply], others: int, room: int) -> Drafts:
        """At most `room` tokens, for a pass that has a row for each reply and `others` besides."""
        if room <= 0:
            return {}
        drafts: Drafts = {reply: [] for reply in replies if _most(reply) > 0}
        chances, estimate = (
            dict.fromkeys(drafts, 1.0),
            _Estimate(len(replies) + others, self._cost.fixed),
        )
        guesses = heapq.merge(*map(self._guesses, drafts), key=lambda guess: -guess[0])
        for chance, reply, token in islice(guesses, room):
            if not estimate.add_if_better(chance, 1):
                break
            drafts[reply].append(token)
            chances[reply], room = chance, room - 1
        if self._model:
            _extend(self._model, drafts, chances, estimate, room)
        return drafts

    @contextmanager
    def timing(self, spans: Sequence[TokenSpan]) -> Iterator[None]:
        """Around a pass. One that only writes one reply shows what a drafted row costs."""
        self._cost.begin()
        yield
        if len(spans) == 1 and len(spans[0].tokens) == spans[0].wanted:
            self._cost.end(spans[0].wanted)

    def forget(self, reply: ActiveReply) -> None:
        self._sources.pop(reply, None)
        if self._model:
            self._model.forget(reply)

    def _guesses(self, reply: ActiveReply) -> Iterator[tuple[float, ActiveReply, int]]:
        """Each with the chance that it and all before it are right."""
        context, grammar = self._sources.get(reply) or self._start(reply)
        guesses = context.guesses()
        if grammar and (forced := list(grammar.guesses())):
            first = next(guesses, (0, 0.0))
            guesses = iter(forced) if forced[0][1] > first[1] else chain([first], guesses)
        # These give way where the model is surer, unless the model's cost outweighs that.
        least = self._model.chance(reply) - 2 * self._model.cost if self._model else 0
        so_far = 1.0
        for token, chance in islice(guesses, _most(reply)):
            if chance < least:
                return
            so_far *= chance
            yield so_far, reply, token

    def _start(self, reply: ActiveReply) -> tuple[ContextIndex, ForcedText | None]:
        info, forced = self._info, None
        if grammar := reply.job.grammar:
            forced = ForcedText(reply, info.matcher(grammar), self._encoder, info.vocabulary)
        return self._sources.setdefault(reply, (ContextIndex(reply.tokens), forced))


def _extend(
    model: DraftModel,
    drafts: Drafts,
    chances: dict[ActiveReply, float],
    estimate: _Estimate,
    room: int,
) -> None:
    """Lengthen the drafts by a token for each pass of the smaller model, while that pays."""
    replies = list(drafts)
    while replies:
        chances = {r: chances[r] * model.chance(r) for r in replies if len(drafts[r]) < _most(r)}
        replies = sorted(chances, key=chances.__getitem__, reverse=True)[:room]
        for count in range(len(replies), -1, -1):  # leave out the least likely, until it pays
            cost = count + model.cost * (FIXED_COST + count)
            if estimate.add_if_better(sum(chances[reply] for reply in replies[:count]), cost):
                break
        replies = model.extend({reply: drafts[reply] for reply in replies[:count]})
        room -= len(replies)


def _most(reply: ActiveReply) -> int:
    return min(MOST_DRAFTED, reply.longest - len(reply.tokens))
