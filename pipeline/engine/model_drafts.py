"""Guessing a reply's next tokens with a smaller model of the same vocabulary.

The smaller model samples with the job's own settings and draws. Where the two models' chances are
alike, the same draw picks the same token.
"""

from dataclasses import dataclass, field
from functools import partial

from sakshi.pipeline.engine.abi import Array
from sakshi.pipeline.engine.kv_pages import PageTable, agreed
from sakshi.pipeline.engine.passes import BatchLimits, Network, Passes, ThreadTeam
from sakshi.pipeline.engine.reply import ActiveReply
from sakshi.pipeline.engine.sampler import Sampler
from sakshi.pipeline.engine.workspace import TokenSpan

_PRIOR_HITS, _PRIOR_TRIES = 3.0, 4.0
_DECAY = 0.985
"""For each token. Misses fade, so a model that was given up is tried again."""


@dataclass
class _Record:
    table: PageTable
    seen: int
    """The reply's length when `draft` was made."""
    draft: list[int] = field(default_factory=list)
    own: int = 0
    """How many of the draft's last tokens are this model's."""
    hits: float = 0
    tries: float = 0


class DraftModel:
    def __init__(
        self, small: Network, large: Network, team: ThreadTeam, limits: BatchLimits
    ) -> None:
        self.cost = small.work / large.work
        """Of its pass, as a share of the larger model's."""
        self._passes, self._context = Passes(small, team, limits), small.shape.context
        self._vocabulary = min(small.shape.vocabulary, large.shape.vocabulary)  # less any padding
        self._team, self._sampler = team, Sampler(small.code, self._vocabulary)
        self._records: dict[ActiveReply, _Record] = {}

    def chance(self, reply: ActiveReply) -> float:
        """That its next guess for this reply is right."""
        record = self._record(reply)
        return (record.hits + _PRIOR_HITS) / (record.tries + _PRIOR_TRIES)

    def extend(self, drafts: dict[ActiveReply, list[int]]) -> list[ActiveReply]:
        """Run one pass, and return the replies whose drafts it made one token longer.

        A reply that this model has yet to read may take several passes to get its first.
        """
        spans: dict[ActiveReply, TokenSpan] = {}
        room = self._passes.rows
        for reply, draft in drafts.items():
            table, end = self._record(reply).table, len(reply.tokens) + len(draft)
            if table.fed < reply.next_position:
                table.skip(reply.next_position)
            if room > 0 and end <= self._context and table.lacks(end) <= self._passes.pages.free:
                span = table.feed(min(end, table.fed + room), end - 1, draft)
                tokens = [min(token, self._vocabulary - 1) for token in span.tokens]
                spans[reply], room = span._replace(tokens=tokens), room - len(tokens)
        if not spans:
            return []
        logits = self._passes.run(list(spans.values()))
        rows = dict(zip((r for r, span in spans.items() if span.wanted), logits, strict=False))
        before = {reply: len(drafts[reply]) for reply in rows}
        self._team.each([partial(self._guess, r, rows[r], drafts[r]) for r in rows])
        return [reply for reply in rows if len(drafts[reply]) > before[reply]]

    def forget(self, reply: ActiveReply) -> None:
        if record := self._records.pop(reply, None):
            record.table.release()

    def _guess(self, reply: ActiveReply, logits: Array, draft: list[int]) -> None:
        record = self._records[reply]
        if (token := self._sampler.token(logits, reply.job, len(reply.chosen) + len(draft))) < 0:
            record.tries += 1  # its numbers overflowed
        else:
            draft.append(token)
            record.draft, record.own = draft, record.own + 1

    def _record(self, reply: ActiveReply) -> _Record:
        """Brought up to date with the tokens that the reply has gained."""
        tokens = reply.tokens
        if (record := self._records.get(reply)) is None:
            table = self._passes.cache.table(tokens)
            record = self._records[reply] = _Record(table, len(tokens))
        if gained := tokens[record.seen :]:
            hits = agreed(record.draft, gained) - (len(record.draft) - record.own)
            fading = _DECAY ** len(gained)
            record.hits = record.hits * fading + max(0, hits)
            record.tries = record.tries * fading + max(0, min(hits + 1, record.own))
            record.seen, record.draft, record.own = len(tokens), [], 0
            record.table.settle()
        return record
