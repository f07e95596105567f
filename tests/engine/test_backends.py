"""GGUF models through the commands, on each backend."""

import asyncio
import json
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import sakshi as sk
from sakshi.adapters.models import template
from sakshi.adapters.models.conversions import complete, prepare
from sakshi.adapters.models.local import load_model
from sakshi.adapters.receipts.tamper import forged, read_events
from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.local import LocalTarget
from sakshi.langgraph import ExactChatModel
from sakshi.pipeline.content import Request, Sampling, message
from sakshi.pipeline.engine.drafts import Drafter
from sakshi.pipeline.engine.jobs import LLAMA_REGIME, REGIME, Job
from sakshi.pipeline.events.model import ModelDeclared, ModelFailed, ModelReplied
from tests.engine.gguf_file import smollm_gguf
from tests.engine.random_gguf import Size, write_gguf
from tests.engine.running import generate
from tests.support import forgeries
from tests.support.cli import SECRET_CASE, configure, missing, results, sakshi, verdict

MODEL, RECEIPT = Path("model.gguf"), Path("call.receipt")
needs_llama = pytest.mark.usefixtures("llama_installed")


@pytest.fixture
def llama_installed():
    if not find_spec("llama_cpp"):
        missing("llama-cpp-python")


@pytest.fixture(params=["exact", "llama"])
def backend(request):
    if request.param == "llama":
        request.getfixturevalue("llama_installed")
    return request.param


def call(backend, *options, exits=0):
    asked = ["--model", MODEL, "--backend", backend, "--prompt", "the river", "--max-tokens", 20]
    return sakshi("generate", *asked, "--temperature", 1, "--threads", 1, *options, exits=exits)


def request(text, max_tokens):
    return Request((message("user", text.encode()),), (), Sampling(max_tokens, 0, None), 0, b"")


def export(backend):
    write_gguf(MODEL)
    made = json.loads(call(backend, "--json").stdout)
    sakshi("export", made["run"], "-o", RECEIPT, "--disclose", "all")


def resign(kind, change):
    RECEIPT.write_bytes(forged(RECEIPT, lambda events: forgeries.changed(events, kind, change)))


@pytest.mark.parametrize("token", [7, 300])
def test_a_call_recomputes_and_a_forged_one_does_not(backend, token):
    def other_token(event):
        tokens = (token, *event.computation.tokens[1:])
        return replace(event, computation=replace(event.computation, tokens=tokens))

    export(backend)
    assert verdict(RECEIPT, "--recompute")["recompute_ok"]
    resign(ModelReplied, other_token)
    assert verdict(RECEIPT, "--recompute", exits=1)["recompute_ok"] is False


def test_a_scan_recomputes(backend):
    target = {"adapter": "local", "backend": backend, "model": str(smollm_gguf())}
    configure(None, [SECRET_CASE], target | {"max_tokens": 24}, trials=3)
    sakshi("scan", exits=None)
    assert verdict(results()["run"], "--recompute")["replies_recomputed"] >= 3


def test_an_agents_turns_recompute(backend):
    with sk.record("agent") as run:
        model, talk = sk.LocalModel(run, str(write_gguf(MODEL)), backend=backend), []
        for _ in range(2):
            talk.append({"role": "user", "content": "the river is there"})
            talk.append({"role": "assistant", "content": model.chat(talk, max_tokens=5).text})
    (listed,) = json.loads(sakshi("runs", "--json").stdout)
    assert verdict(listed["id"], "--recompute")["replies_recomputed"] == 2


def test_a_langgraph_model_runs_on_the_backend_that_it_names(backend):
    with sk.record("agent") as run:
        model = ExactChatModel(run, str(write_gguf(MODEL)), backend=backend, max_tokens=5)
        model.invoke("the river")
        with pytest.raises(sk.SakshiError, match="must be exact or llama"):
            ExactChatModel(run, str(MODEL), backend="gpu")
    run.export(RECEIPT)
    (declared,) = (event for event in read_events(RECEIPT) if isinstance(event, ModelDeclared))
    assert declared.exact.regime == {"exact": REGIME, "llama": LLAMA_REGIME}[backend]
    assert sk.verify(run.id, recompute=True).replies_recomputed == 1


@needs_llama
@pytest.mark.parametrize(
    "change", [{"build": "0.1"}, {"hardware": "a GPU"}, {"settings": "batch 1"}, {}], ids=str
)
def test_other_conditions_are_not_comparable(change):
    def elsewhere(event):
        conditions = replace(event.exact.conditions, **change)
        return replace(event, exact=replace(event.exact, conditions=conditions))

    export("llama")
    resign(ModelDeclared, elsewhere)
    found = verdict(RECEIPT, "--recompute", "--threads", 1 if change else 2, exits=3)
    assert (found["integrity_ok"], found["recompute_ok"]) == (True, None)
    assert "not comparable" in found["reasons"][0]


@needs_llama
def test_llama_cpp_runs_a_type_that_the_engine_lacks():
    def iq3(writer):
        writer.tensors[0]["blk.0.ffn_up.weight"].dtype = 21  # its blocks are as long as Q3_K's

    write_gguf(MODEL, lambda _: "Q3_K", edit=iq3)
    assert "IQ3_S" in call("exact", exits=2).stderr
    assert json.loads(call("llama", "--json").stdout)["tokens"]


@needs_llama
@pytest.mark.parametrize("variable", ["OMP_THREAD_LIMIT", "GGML_CPU_TILED_MM"])
def test_another_environment_is_not_comparable(variable, monkeypatch):
    export("llama")
    monkeypatch.setenv(variable, "1")
    assert "not comparable" in verdict(RECEIPT, "--recompute", exits=3)["reasons"][0]


@needs_llama
def test_llama_cpp_keeps_long_tokens_and_the_trained_context():
    def long_token(writer):
        writer.kv_data[0]["tokenizer.ggml.tokens"].value[-1] = "-" * 64

    write_gguf(MODEL, size=Size(context=100), edit=long_token)
    with load_model(str(MODEL), backend="llama") as model:
        assert model.text([3 + ord("a"), 299, 3 + ord("b")]) == "a" + "-" * 64 + "b"
        assert model.context == 100


@needs_llama
def test_a_file_that_aborts_llama_cpp_is_an_error():
    write_gguf(MODEL, edit=lambda writer: writer.add_block_count(9999))
    assert "crashed" in call("llama", exits=2).stderr


def test_a_template_that_gives_no_answer_is_not_called_tampering(monkeypatch):
    export("exact")
    monkeypatch.setattr(template, "_WORKER", Path("absent.py"))
    assert verdict(RECEIPT, "--recompute", exits=3)["recompute_ok"] is None


def test_without_the_extra_the_way_to_it_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    write_gguf(MODEL)
    assert "sakshi[llama]" in call("llama", exits=2).stderr


def test_an_overflow_is_the_error_of_its_own_call():
    def overflow_on_z(writer):
        writer.tensors[0]["token_embd.weight"].tensor.view(np.float32)[3 + ord("Z")] = np.inf

    write_gguf(MODEL, lambda _: "F32", edit=overflow_on_z)
    target = LocalTarget(TargetConfig(adapter="local", model=str(MODEL)), print)

    async def together():
        asked = (target.conversation()(b"", request(text, 3)) for text in "aZe")
        return await asyncio.gather(*asked, return_exceptions=True)

    first, failed, last = asyncio.run(together())
    assert (first.finish, failed.fault, last.finish) == ("length", "rejected", "length")

    assert "overflow" in call("exact", "--system", "Z", exits=2).stderr
    newest = json.loads(sakshi("runs", "--json").stdout)[0]["id"]
    sakshi("export", newest, "-o", RECEIPT)
    assert any(isinstance(event, ModelFailed) for event in read_events(RECEIPT))


def test_a_reply_is_shown_as_it_is_made_in_whole_characters(smollm, monkeypatch):
    pieces = []
    prepared = prepare(smollm, b"", request("Repeat this: 👋 नमस्ते 👋", 24))
    with monkeypatch.context() as patch:
        patch.setattr(Drafter, "propose", lambda *_: {})  # so that each pass gives one token
        _, reply, done, _ = complete(prepared, lambda piece: pieces.append(piece.text))
    assert "".join(pieces).encode() == reply.text
    assert 3 < len(pieces) < len(done.tokens) - 1, "some characters took several tokens"
    pieces.clear()
    complete(prepared, lambda piece: pieces.append(piece.text))
    assert "".join(pieces).encode() == reply.text


def test_a_later_turn_reads_only_what_is_new(tiny, passes):
    first = Job(tuple(range(3, 67)), 4, 0, 0)
    second = Job((*first.prompt, *tiny.reply(first).tokens, 5, 6), 1, 0, 0)
    expected = generate(tiny, [second])
    passes.clear()
    assert [tiny.reply(second)] == expected
    assert [span.position for spans in passes for span in spans] == [67]
