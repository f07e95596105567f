"""From the logits of a pass to its replies' tokens."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from sakshi.pipeline.engine.abi import Array
from sakshi.pipeline.engine.passes import ThreadTeam
from sakshi.pipeline.engine.reply import ActiveReply
from sakshi.pipeline.engine.sampler import Sampler
from sakshi.pipeline.engine.workspace import TokenSpan


def choose_tokens(
    team: ThreadTeam, sampler: Sampler, spans: Mapping[ActiveReply, TokenSpan], logits: Array
) -> None:
    """Each reply takes its rows in order, up to the first whose input is not the reply's own.

    So a draft is kept exactly when it is the token that would have been chosen without it.
    """
    ready: dict[int, tuple[int, bytes]] = {}

    def choose_ahead(reply: ActiveReply, row: int, index: int) -> None:
        ready[row] = reply.choose(sampler, logits[row], index)

    def take(reply: ActiveReply, first: int, inputs: Sequence[int]) -> None:
        for row, token in enumerate(inputs, first):
            if reply.outcome is not None or reply.tokens[reply.next_position] != token:
                return
            reply.accept(*(ready.get(row) or reply.choose(sampler, logits[row], len(reply.chosen))))

    tasks: list[Callable[[], None]] = []
    recorded, first = [], 0
    for reply, span in spans.items():
        if not span.wanted:
            continue
        taking = partial(take, reply, first, span.tokens[-span.wanted :])
        if len(reply.tokens) > reply.next_position + 1 and not reply.in_order:
            index = len(reply.chosen)  # no row of a recorded reply is a guess, so all go at once
            tasks += [
                partial(choose_ahead, reply, first + n, index + n) for n in range(span.wanted)
            ]
            recorded.append(taking)
        else:
            tasks.append(taking)
        first += span.wanted
    team.each(tasks)
    for taking in recorded:
        taking()
