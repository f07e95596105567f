"""A checkpoint: a seal of a store's ledger, as a line of text to keep somewhere else."""

import base64
from collections.abc import Callable

from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import Value, decoder, encode
from sakshi.pipeline.store.endorsement import Endorsements
from sakshi.pipeline.store.seal import Seal, Signed, open_signed

FAMILY = "sakshi-checkpoint-"
PREFIX = f"{FAMILY}1:"


class Checkpoint(Value):
    signed: Signed
    endorsements: Endorsements


_decode: Callable[[bytes], Checkpoint] = decoder(Checkpoint, Check.CHECKPOINT, "it")


def write_checkpoint(checkpoint: Checkpoint) -> str:
    return PREFIX + base64.b64encode(encode(checkpoint)).decode()


def open_checkpoints(text: str) -> list[tuple[Checkpoint, Seal]]:
    """White space counts for nothing, since mail and tickets wrap long lines."""
    lines = (line.partition("#")[0] for line in text.replace("\ufeff", "").splitlines())
    before, *found = "".join("".join(lines).split()).split(FAMILY)
    if before or not found:
        raise Violation(Check.CHECKPOINT, f"a checkpoint starts with {PREFIX}")
    return [_opened(FAMILY + each) for each in found]


def _opened(text: str) -> tuple[Checkpoint, Seal]:
    if not text.startswith(PREFIX):
        raise Violation(Check.CHECKPOINT, "it is damaged, or needs a newer sakshi")
    try:
        checkpoint = _decode(base64.b64decode(text.removeprefix(PREFIX), validate=True))
    except ValueError:
        raise Violation(Check.CHECKPOINT, "it is cut short, or mixed with other text") from None
    if not isinstance(seal := open_signed(checkpoint.signed), Seal):
        raise Violation(Check.CHECKPOINT, "it holds a head where its seal should be")
    return checkpoint, seal
