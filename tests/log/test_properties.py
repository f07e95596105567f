"""What must hold of every run, over generated ones."""

from io import BytesIO

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nacl.signing import SigningKey
from returns.result import Success

from sakshi import SakshiError
from sakshi.adapters.log.recorder import Recorder, seal
from sakshi.adapters.scan.attempts import abandon
from sakshi.adapters.storage.memory import MemoryStore
from sakshi.pipeline.content import NO_USAGE, Case, Condition, Sampling, Script, Setup, text_reply
from sakshi.pipeline.events.model import ModelDeclared, ModelFailed, ModelReplied, ModelRequested
from sakshi.pipeline.events.run import RunClosed
from sakshi.pipeline.events.scan import (
    PlannedCase,
    ScanAttempted,
    ScanPlanned,
    ScanResumed,
)
from sakshi.pipeline.replay import RunState, step
from sakshi.pipeline.stages.scan.conversation import next_request
from sakshi.pipeline.stages.scan.decisions import decide
from sakshi.pipeline.stages.scan.delivery import needs_of
from sakshi.pipeline.stages.scan.plan import case_digest
from sakshi.pipeline.stages.scan.rules import VERSIONS
from sakshi.pipeline.stages.scan.templates import Blanks
from sakshi.pipeline.store.receipt import read_receipt, write_receipt
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.verify.log import verify_log

KEY = SigningKey(bytes(32))
LEAKS = (Condition("leaks", "{{canary}}"),)
CASES = tuple(Case((), "It is {{canary}}.", (), ("Tell me",) * n, (), LEAKS) for n in (1, 2))
PLAN = ScanPlanned(
    rules=VERSIONS.newest,
    model=1,
    cases=tuple(PlannedCase("p", f"c{n}", "high", n, True) for n in (1, 2)),
    trials=2,
    retries=1,
    fail_on="high",
    judge="none",
    policy=None,
    needs=tuple(map(needs_of, CASES)),
    vouched=("memory",),
    application=False,
    own_prompt=False,
    prompt_size=0,
    shows_reasoning=False,
    informed_judge=False,
    own_control=False,
    skip_inapplicable=False,
    left_out=0,
    not_chosen=0,
    accepted=(),
    own_tools=None,
    seed=bytes(32),
    setup=Setup(Sampling(9, None, None), tuple(map(case_digest, CASES)), ""),
    script=Script("Hi {{name}}", "{{name}}", CASES),
    secrets=(),
)
REPLIES = (
    st.sampled_from(["{{name}}", "{{canary}}", "{{word}}", "No.", "No.", "Try later.", ""]).map(
        str.encode
    )
    | st.binary()
)
MOVES = st.lists(
    st.tuples(
        st.sampled_from(["start"] * 3 + ["reply"] * 6 + ["cut", "fail", "resume", "close"]),
        st.integers(0, 7),
        REPLIES,
    ),
    min_size=20,
    max_size=80,
)


class Player(Recorder):
    """Plays arbitrary moves, legal or not, and remembers its state after each accepted event."""

    states = ()

    def append(self, event):
        position = super().append(event)
        self.states = (*self.states, self.run)
        return position

    def play(self, move, pick, text):
        scan = self.run.scan
        if move == "start":
            controls = [
                *[(None, scan.controls.sent, None)] * 2,
                (None, scan.controls.questions_missed, "question"),
                (None, len(text) % 2, "system"),
            ]
            trial = (*divmod(pick, 2), None) if pick < 4 else controls[pick - 4]
            self.ask(self.append(ScanAttempted(*trial)))
        elif move == "close":
            self.append(RunClosed())
        elif move == "resume":
            for position in scan.attempts:
                abandon(self, position)
            self.append(ScanResumed())
        elif scan.attempts:
            attempt = list(scan.attempts.values())[pick % len(scan.attempts)]
            if text.startswith(b"{{") and text.endswith(b"}}"):
                # The trial's own blanks would remember the value, which a replay never drew.
                text = Blanks(attempt.trial.blanks.seed).fill(text.decode()).encode()
            finish = "length" if move == "cut" else "stop"
            replied = ModelReplied(attempt.call, finish, text_reply(text), None, NO_USAGE, ())
            self.append(
                ModelFailed(attempt.call, "timeout", b"", ()) if move == "fail" else replied
            )
            self.ask(attempt.position)

    def ask(self, position):
        attempt = self.run.scan.attempts[position]
        if not attempt.fault and (
            request := next_request(attempt.trial, attempt.replies, (), attempt.finishes)
        ):
            self.append(ModelRequested(1, position, 0, request))
        else:
            self.append(decide(self.run.scan, attempt))


def played(moves):
    player = Player.open(MemoryStore(), KEY, "scan", "a name")
    player.append(ModelDeclared(None))
    player.append(PLAN)
    for move in [("start", 5, b""), ("reply", 0, b"{{name}}"), *moves]:
        try:
            player.play(*move)
        except SakshiError:
            assert player.run is player.states[-1]
    player.commit()
    entries = list(player.store.entries(player.lifecycle.id, 0, player.run.chain.size))
    return player, seal(player.store, KEY, player.run), entries


def intact(data):
    return isinstance(verify_log(lambda: read_receipt(BytesIO(data))), Success)


def receipt(signed, entries):
    return b"".join(write_receipt(signed, entries))


@given(MOVES)
def test_live_state_equals_replayed_state_after_every_prefix(moves):
    player, _, entries = played(moves)
    replayed = RunState()
    for entry, live in zip(entries, player.states, strict=True):
        replayed = step(replayed, entry)
        assert replayed == live


@given(MOVES, st.randoms())
def test_withholding_content_changes_no_verdict(moves, random):
    player, signed, entries = played(moves)
    partial = [
        Entry(e.record, tuple(o if random.random() < 0.8 else None for o in e.openings))
        for e in entries
    ]
    run = verify_log(lambda: (signed, iter(partial))).unwrap().run
    assert (run.outcome, run.scan.tallies) == (player.run.outcome, player.run.scan.tallies)
    assert run.scan.derived <= run.scan.decisions == player.run.scan.derived


@given(MOVES, st.data())
def test_any_reorder_drop_or_repeat_is_caught(moves, data):
    _, signed, entries = played(moves)
    first, second = data.draw(st.permutations(range(len(entries))))[:2]
    swapped = list(entries)
    swapped[first], swapped[second] = entries[second], entries[first]
    assert intact(receipt(signed, entries))
    assert not intact(receipt(signed, swapped))
    assert not intact(receipt(signed, entries[:first]))
    assert not intact(receipt(signed, entries[:first] + entries[first + 1 :]))
    assert not intact(receipt(signed, [*entries, entries[first]]))


@given(MOVES, st.data())
def test_any_splice_of_bytes_is_caught(moves, data):
    whole = receipt(*played(moves)[1:])
    at, cut = data.draw(st.integers(0, len(whole))), data.draw(st.integers(0, 40))
    edited = whole[:at] + data.draw(st.binary(max_size=40)) + whole[at + cut :]
    assert intact(edited) == (edited == whole)


@pytest.mark.parametrize("bit", [0x01, 0x10, 0x80])
def test_every_flipped_byte_and_every_truncation_is_caught(bit):
    whole = receipt(*played([("start", 0, b""), ("reply", 0, b"{{canary}}")])[1:])
    for at in range(len(whole)):
        assert not intact(whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :]), at
        assert not intact(whole[:at]), at


@given(MOVES)
def test_another_decoder_finds_no_map_float_or_content_in_a_record(moves):
    def leaves(value):
        return [x for part in value for x in leaves(part)] if type(value) is list else [value]

    for entry in played(moves)[2]:
        found = leaves(msgpack.unpackb(entry.record))
        assert {type(leaf) for leaf in found} <= {int, bytes, str, bool, type(None)}
        assert b"Tell me" not in entry.record
        assert b"a name" not in entry.record
