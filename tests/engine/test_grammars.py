"""Replies under a grammar or a JSON Schema."""

import json
import random
import subprocess
import sys
from dataclasses import replace

import jsonschema
import pytest
from blake3 import blake3

from sakshi.adapters.models import grammars
from sakshi.adapters.models.chat import Chat
from sakshi.adapters.models.local import BatchLimits
from sakshi.pipeline.engine.jobs import Generation, Job
from sakshi.pipeline.engine.schemas import GrammarError, vetted
from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.formats.local.grammar import grammar_of
from sakshi.pipeline.formats.local.options import Asked, Named, Options
from sakshi.pipeline.formats.local.styles import style_of
from tests.engine.running import ask, generate
from tests.support.cli import ROOT, SMOLLM
from tests.support.tool_template import TEMPLATE, WEATHER

pytestmark = pytest.mark.slow  # each new grammar is tried in a process

PLANET = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "moons": {"type": "integer", "minimum": 0, "maximum": 300},
        "kind": {"enum": ["rock", "gas"]},
    },
    "required": ["name", "moons", "kind"],
    "additionalProperties": False,
}
JOB = Job((1, 5), 8, 1000, 0)
STOP = 256


def lark(schema):
    return f"start: %json {json.dumps(schema)}"


class Bytes:
    """A token for each byte, and then two special tokens."""

    added = (256, 257)

    def piece(self, token, first=False):
        return [b"</s>", b'<|"|>'][token - 256] if token > 255 else bytes([token])


@pytest.fixture(scope="module")
def start():
    return grammars.Grammars(Chat(Bytes(), None, 258, frozenset({STOP}), b"")).matcher


def allowed(matcher):
    bits = int.from_bytes(matcher.mask(), "little")
    return [token for token in range(bits.bit_length()) if bits >> token & 1]


def takes(matcher, tokens):
    return all(token in allowed(matcher) and (matcher.add(token), True) for token in tokens)


def test_a_small_model_keeps_to_a_schema_in_any_batch(smollm):
    plain = Job(ask(smollm, "Describe Saturn in JSON."), 90, 700, 1)
    jobs = [replace(plain, grammar=lark(PLANET), top_k=40), replace(plain, max_tokens=4)]
    replies = generate(smollm, jobs)
    jsonschema.validate(json.loads(smollm.text(replies[0].tokens)), PLANET)
    assert replies[0].stopped
    assert generate(smollm, jobs, BatchLimits(rows=5, replies=1)) == replies
    assert list(smollm.recompute(zip(jobs, replies, strict=True))) == [None, None]


def test_the_masks_of_the_pinned_library(smollm):
    """If these change with the library, receipts from before are not comparable with it."""
    assert smollm.grammar_library == "llguidance 1.9.1"
    call = f"start: TEXT | <|im_start|> body\nTEXT: /[^{{]*/\nbody: %json {json.dumps(PLANET)}"
    text = '<|im_start|>{\n  "name": "Śani\\n", "moons":274,"kind": "gas"}'
    matcher, digest, finished = smollm._model.matcher(call), blake3(), []
    for token in smollm._chat.tokenizer.ids(text):
        digest.update(matcher.mask()[: 49152 // 8])
        finished.append(matcher.add(token))
    assert finished == [False] * (len(finished) - 1) + [True]
    assert digest.hexdigest(16) == "e0972f0b3abfb99ea1fb53bb05d1ebc6"


def test_a_mask_holds_every_token_that_continues_the_text(smollm):
    pieces = [smollm._chat.tokenizer.piece(token) for token in range(49152)]
    expected = [
        n for n, piece in enumerate(pieces) if piece and "yes, é".encode().startswith(piece)
    ]
    assert len(expected) == 3
    assert allowed(smollm._model.matcher('start: "yes, é"')) == expected


def test_a_special_token_is_allowed_only_by_name(start, smollm):
    assert smollm.special_tokens["<|im_start|>"] == 1
    assert max(allowed(start("start: /(?s:.)+/"))) < 255
    assert allowed(start('start: <|"|> %json true')) == allowed(start("start: <[257]>")) == [257]
    assert allowed(start('start: "a"?')) == [ord("a"), STOP]


SCHEMAS = [
    PLANET,
    {"type": "array", "prefixItems": [{"const": 2**53}], "items": {"type": "null"}, "maxItems": 3},
    {"type": "number", "exclusiveMinimum": -1.5, "maximum": 20, "multipleOf": 0.5},
    {"type": "string", "pattern": "^a[b-d]+$", "minLength": 3, "maxLength": 5},
    {"oneOf": [{"type": "boolean"}, {"type": "string", "format": "ipv4"}]},
    {"allOf": [{"type": "integer", "minimum": 7}, {"maximum": 12}], "title": "A", "x-note": 1},
    {"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#"}, "maxItems": 1}]},
    {
        "type": "object",
        "properties": {"not": {"$ref": "#/$defs/a"}, "title": {"const": {"if": 1}}},
        "$defs": {"a": {"type": "array", "maxItems": 0, "uniqueItems": False}},
        "required": ["not", "title"],
        "minProperties": 2,
        "additionalProperties": False,
    },
]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_whatever_the_masks_allow_fits_the_schema(start, schema):
    chosen, checker = random.Random(0), jsonschema.FormatChecker()
    for _ in range(30):
        matcher, text = start(lark(schema)), bytearray()
        while (token := chosen.choice(allowed(matcher))) != STOP:
            text.append(token)
            if matcher.add(token):
                break
        jsonschema.validate(json.loads(text), schema, format_checker=checker)


@pytest.mark.parametrize(
    ("text", "taken"),
    [
        ("[ 1,\n" + " " * 32 + "2\n]", True),
        ("[  ", False),
        ("[\n\n", False),
        (" [", False),
        ("[\n" + "\t" * 33, False),
        ("[] ", False),
        ("[]\n", False),
    ],
)
def test_white_space_is_bounded(start, text, taken):
    for grammar in (lark(True), 'start: a "."\na: %json {"type": "array"}'):
        assert takes(start(grammar), text.encode()) == taken


@pytest.mark.parametrize(
    ("grammar", "said"),
    [
        (lark({"properties": {"a": {"uniqueItems": True}}}), "'uniqueItems', at '#/properties/a'"),
        (lark({"anyOf": [{"maxlength": 3}]}), "'maxlength', at '#/anyOf/0'"),
        (lark({"$defs": {"a": {"not": {}}}}), "'not'"),
        (lark({"x-guidance": {"lenient": True}}), "'x-guidance'"),
        (lark({"enum": [[2**53 + 1]]}), "'enum'"),
        (lark({"minProperties": 2}), "'minProperties'"),
        (lark({"properties": []}), "'properties'.*make it an object"),
        (lark({"items": 5}), "'#/items' is not an object"),
        (lark({"format": "colour"}), "Unknown format: colour"),
        (lark({"oneOf": [{"type": "integer"}, {"type": "number"}]}), "oneOf"),
        (lark({"$ref": "other.json"}), "other.json"),
        (lark({"$ref": "#"}), "no text can match"),
        (lark(False), "Unsatisfiable"),
        ('start: %json {"const": NaN}', "not valid JSON"),
        ("start: %json {", "not valid JSON"),
        pytest.param("start: %json " + '{"items":' * 9999, "nested too deeply", id="deep"),
        ('start: <|"|> "\\"" /"/ %json {"if": 1} # "', "'if'"),
        ('start: a\na[temperature=0]: "a"', "temperature"),
        ('%llguidance {}\nstart: "a"', "%llguidance"),
        ("start: <nothing>", "unknown special token"),
        ("start: rule", 'unknown name: "rule".$'),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(start, grammar, said):
    with pytest.raises(GrammarError, match=said):
        start(grammar)


def test_a_schema_in_a_string_or_comment_is_only_text():
    grammar = 'start: "%json {" /%json stop=/ // %json\n# %llguidance'
    assert vetted(grammar).startswith(grammar)


def linked(count, link):
    links = {f"a{n}": link({"$ref": f"#/$defs/a{n + 1}"}) for n in range(count)}
    return lark({"$ref": "#/$defs/a0", "$defs": links | {f"a{count}": {}}})


def doubling(onward):
    return {"type": "object", "properties": dict.fromkeys("ab", {"type": "object"} | onward)}


@pytest.mark.parametrize(
    "grammar",
    [linked(5000, lambda onward: {"items": onward}), linked(40, doubling)],
    ids=["stack", "memory"],
)
def test_a_hostile_schema_is_refused_and_calls_no_receipt_forged(tiny, grammar):
    job, honest = replace(JOB, grammar=grammar), (JOB, tiny.reply(JOB))
    with pytest.raises(ModelError, match="Make it simpler"):
        tiny.check(job)
    verdicts = tiny.recompute([honest, (job, honest[1])])
    assert next(verdicts) is None
    with pytest.raises(ModelError, match="Make it simpler"):
        next(verdicts)


@pytest.mark.parametrize(
    ("grammar", "said"),
    [
        ('start: " w5" "z"', "fails at token 2 of the reply: no text can match"),
        (
            'start: " w5" " w6" ('
            + " | ".join(f"a{n}" for n in range(2100))
            + ")\n"
            + "".join(f'a{n}: " w7" "{n}"\n' for n in range(2100)),
            "fails at token 2 of the reply: Parser Error: Current row has 2101 items",
        ),
    ],
    ids=["no token", "a limit"],
)
def test_a_grammar_that_fails_midway_ends_only_its_own_job(tiny, grammar, said):
    job = replace(JOB, grammar=grammar)
    failed, other = generate(tiny, [job, JOB])
    assert said in str(failed)
    assert other == tiny.reply(JOB)
    claimed = Generation((5, 6, 7), True, b"")
    assert list(tiny.recompute([(job, claimed)])) == [str(failed)]


def test_recomputation_holds_a_reply_to_its_grammars_end(tiny):
    job = replace(JOB, grammar='start: " w5" <[66]> " w7" <[8]>')
    reply = tiny.reply(job)
    assert (reply.tokens, reply.stopped) == ((5, 66, 7, 8), True)
    exact, short = replace(job, max_tokens=4), replace(job, max_tokens=3)
    cut = tiny.reply(short)
    calls = [
        (job, reply),
        (short, cut),
        (job, replace(reply, tokens=(5, 66, 7, 8, 2))),
        (job, replace(reply, tokens=(5, 66, 7))),
        (exact, replace(tiny.reply(exact), stopped=False)),
        (job, replace(reply, tokens=(5, 9, 7, 8))),
        (replace(job, grammar="start: rule"), reply),
    ]
    assert list(tiny.recompute(calls)) == [
        None,
        None,
        "Token 4 of the reply finishes the grammar, but the reply goes on.",
        "The reply is recorded as stopped, but its grammar is not finished.",
        "The reply is recorded as cut off, but its grammar is finished.",
        "Token 2 of the reply is recorded as id 9, but the model gives id 66.",
        'The grammar or schema is refused: at 1(8): unknown name: "rule".',
    ]


def test_a_model_without_stop_tokens_can_have_a_grammar():
    start = grammars.Grammars(Chat(Bytes(), None, 256, frozenset(), b"")).matcher
    assert start('start: "a"').add(ord("a"))


def forced_call(chat):
    schema = WEATHER["function"]["parameters"]
    asked = Asked(Options(tool_choice=Named("get_weather")), {"get_weather": schema})
    return grammar_of(style_of(TEMPLATE.read_text()), asked, "", chat.added)


@pytest.mark.parametrize("stop", [STOP, ord("\n")])
def test_a_forced_call_has_the_specified_grammar_whatever_token_stops_a_reply(stop):
    grammar = forced_call(Chat(Bytes(), None, 258, frozenset({stop}), b""))
    assert f"```\n{grammar}\n```" in (ROOT / "specs/local-grammars.md").read_text()


def test_a_checked_job_stays_compiled(tiny, monkeypatch):
    monkeypatch.setattr(tiny._model.matcher.__self__, "_recent", grammars.deque(maxlen=1))
    first, second = (replace(JOB, grammar=f"start: <[{token}]>") for token in (5, 6))
    tiny.check(first)
    tiny.reply(second)
    monkeypatch.delattr(grammars.Grammars, "_compile")
    assert [reply.tokens for reply in generate(tiny, [second, first])] == [(6,), (5,)]


def test_the_library_is_imported_only_for_a_grammar(smollm):
    program = (
        "import sys; from sakshi.engine import *; model = load_model(sys.argv[1], threads=1); "
        "model.reply(Job((1,), 2, 9, 0, 5, stop=('a',))); assert 'llguidance' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, SMOLLM], check=True)
