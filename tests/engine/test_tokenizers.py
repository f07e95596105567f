"""The later families' tokenizers and stop tokens, and a reply's text as it streams."""

import json
import random
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import gguf
import pytest

from sakshi.adapters.models.folder_chat import folder_chat
from sakshi.adapters.models.gguf_chat import gguf_chat, tokenizer_digest
from sakshi.adapters.models.gguf_file import read_gguf
from sakshi.adapters.models.local import load_model
from sakshi.adapters.models.text_stream import TextStream
from sakshi.pipeline.engine.jobs import Job
from sakshi.pipeline.errors import ModelError
from tests.engine.gguf_file import add_smollm_tokenizer, finish
from tests.engine.random_gguf import write_gguf
from tests.engine.tiny import edit_json
from tests.support.cli import missing

NORMAL, CONTROL, USER_DEFINED, BYTE = 1, 3, 4, 6
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
MERGES = ["▁ t", "h e", "▁t he", "▁ ▁", "\n \n", "e r", "▁ a"]
WORDS = [*"▁thera\né", *(merge.replace(" ", "") for merge in MERGES), "\n\n\n"]
TEXT = "I'LL say it's  theRiver's 12345,\r\n\n\tthe\n\n\na\n\n\n\n e\u0301té नमस्ते 👋🏽 x/\n//y'd"


def pieces(model, special):
    """Writes a small vocabulary of characters and bytes, with these tokens' types."""

    def write(writer):
        kinds = {"<unk>": CONTROL, "<s>": CONTROL} | dict.fromkeys(BYTES, BYTE)
        kinds |= dict.fromkeys(WORDS, NORMAL) | special
        writer.add_tokenizer_model(model)
        writer.add_token_list(list(kinds))
        writer.add_token_types(list(kinds.values()))
        writer.add_token_scores([-float(n) for n in range(len(kinds))])
        writer.add_token_merges(MERGES)
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(list(kinds).index(next(iter(special))))
        writer.add_add_space_prefix("<|end|>" in special)
        writer.add_add_bos_token(model != "gemma4")
        writer.add_chat_template("a")

    return write


def byte_pairs(rule, *special):
    def write(writer):
        add_smollm_tokenizer(writer, rule)
        writer.kv_data[0]["tokenizer.ggml.tokens"].value[3:17] = [
            *special,
            *(f"<|spare{n}|>" for n in range(14 - len(special))),
        ]

    return write


HARMONY = ("<|return|>", "<|call|>", "<|end|>", "<|channel|>")
CHATML = {"<|im_end|>", "<|endoftext|>"}
GEMMA3 = {"<eos>": CONTROL, "<end_of_turn>": NORMAL, "<b>": USER_DEFINED}
GEMMA3 |= dict.fromkeys(("\n", "\n\n", "\n\n\n", "  "), USER_DEFINED)
GEMMA4 = {"<eos>": CONTROL, "<turn|>": CONTROL, "<|tool_response>": USER_DEFINED, "</s>": NORMAL}
PHI3 = dict.fromkeys(("<|endoftext|>", "<|end|>", "<|user|>"), CONTROL) | {"</s>": USER_DEFINED}
FAMILIES = {
    "Gemma 3": ("gemma3", pieces("llama", GEMMA3), {"<eos>", "<end_of_turn>"}),
    "Gemma 4": ("gemma4", pieces("gemma4", GEMMA4), {"<eos>", "<turn|>", "<|tool_response>"}),
    "Phi 3": ("phi3", pieces("llama", PHI3), {"<|endoftext|>", "<|end|>"}),
    "Phi 4": ("phi3", byte_pairs("dbrx"), CHATML),
    "Phi 4 mini": ("phi3", byte_pairs("gpt-4o", "<|end|>"), CHATML | {"<|end|>"}),
    "Qwen 3.5": ("qwen35", byte_pairs("qwen35"), CHATML),
    "gpt-oss": ("gpt-oss", byte_pairs("gpt-4o", *HARMONY), CHATML | {"<|return|>", "<|call|>"}),
    "SmolLM3": ("smollm3", byte_pairs("smaug-bpe", "<|eot_id|>"), CHATML | {"<|eot_id|>"}),
}


def vocabulary(architecture, write, name="model"):
    writer = gguf.GGUFWriter(path := Path("vocabulary.gguf"), architecture)
    writer.add_name(name)
    write(writer)
    finish(writer)
    file = read_gguf(path)
    return file, gguf_chat(file, len(file.options["tokenizer.ggml.tokens"]))


def stop_words(chat):
    return {chat.tokenizer.text([token]) for token in chat.stop_tokens}


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpps_token_ids_and_stop_tokens(family):
    if not find_spec("llama_cpp"):
        missing("llama-cpp-python")
    import llama_cpp

    architecture, write, stops = FAMILIES[family]
    file, chat = vocabulary(architecture, write, "Phi3" if family == "Phi 3" else "model")
    peer = llama_cpp.Llama(str(file.paths[0]), vocab_only=True, verbose=False)
    marks = [chat.tokenizer.text([token]) for token in chat.tokenizer.added]
    parts, chosen = [*marks, *TEXT.split(" "), " ", "\n", "\u00a0", "the"], random.Random(0)
    for text in (TEXT, "", *("".join(chosen.choices(parts, k=8)) for _ in range(200))):
        assert list(chat.tokenizer.ids(text)) == peer.tokenize(text.encode(), False, True), text
    assert chat.decode(chat.tokenizer.ids(TEXT)) == TEXT
    own = llama_cpp.llama_model_get_vocab(peer.model)
    assert (chat.opening is not None) == llama_cpp.llama_vocab_get_add_bos(own)
    assert stop_words(chat) == stops
    assert all(llama_cpp.llama_vocab_is_eog(own, token) for token in chat.stop_tokens)


def test_what_the_first_release_could_load_keeps_its_stop_tokens_and_digest():
    write = byte_pairs("qwen2", *HARMONY, "<end_of_turn>")
    file, old = vocabulary("qwen2", write)
    assert (stop_words(old), old.digest) == (CHATML | {"<|end|>"}, tokenizer_digest(file))
    new = [vocabulary(architecture, write)[1] for architecture in ("phi3", "gemma3")]
    assert len({old.digest, *(chat.digest for chat in new)}) == 3


def test_a_suppressed_token_is_never_chosen():
    def suppress(writer):
        writer.add_array("tokenizer.ggml.suppress_tokens", [*range(70), *range(73, 300)])

    with load_model(str(write_gguf(Path("m.gguf"), edit=suppress)), threads=1) as model:
        job = Job((1,), 40, 9000, 0)
        assert set(model.reply(job).tokens) == {70, 71, 72}
        assert set(model.reply(replace(job, grammar="start: <[5-71]>+")).tokens) == {70, 71}
        with pytest.raises(ModelError, match="allows no token at token 1"):
            model.reply(replace(job, grammar="start: <[5]>"))


def test_a_multimodal_models_folder(folder):
    edit_json(folder / "config.json", text_config={"eos_token_id": [7]})
    (folder / "generation_config.json").write_text('{"suppress_tokens": [9]}')
    old = folder_chat(folder, 75)
    assert (old.stop_tokens, old.suppressed) == ({2}, set())

    edit_json(folder / "config.json", model_type="gemma3")
    edit_json(folder / "tokenizer_config.json", chat_template=None)
    (folder / "chat_template.json").write_text('{"chat_template": "w8"}')
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    image = added[0] | {"id": 70, "content": "<image>"}
    edit_json(folder / "tokenizer.json", added_tokens=[*added, image])
    new = folder_chat(folder, 70)
    assert (new.stop_tokens, new.suppressed, set(new.special_tokens)) == ({2, 7}, {9}, {0, 1, 2, 7})
    assert new.template.render([]) == "w8"
    (folder / "generation_config.json").unlink()
    assert folder_chat(folder, 70).digest != new.digest
    with pytest.raises(ModelError, match="has 71 tokens, and the model only 69"):
        folder_chat(folder, 69)


SPACES = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
GEMMA_DECODER = [SPACES, {"type": "ByteFallback"}, {"type": "Fuse"}]
DECODERS = {
    "Gemma": GEMMA_DECODER,
    "Llama 2": [*GEMMA_DECODER, {"type": "Strip", "content": " ", "start": 1, "stop": 0}],
    "Metaspace": [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}],
}


@pytest.mark.parametrize("kind", [*DECODERS, "words", "SmolLM2", "Phi 3", "Gemma 4", "gpt-oss"])
def test_a_streams_pieces_join_to_the_text(kind, folder, smollm):
    if kind in DECODERS:
        words = ["<unk>", "<s>", "</s>", *BYTES, *WORDS, "\ufffd"]
        model = {"type": "BPE", "vocab": {w: n for n, w in enumerate(words)}, "merges": []}
        decoder = {"type": "Sequence", "decoders": DECODERS[kind]}
        model["byte_fallback"] = True
        edit_json(folder / "tokenizer.json", model=model, decoder=decoder, pre_tokenizer=None)
    if kind in FAMILIES:
        chat = vocabulary(*FAMILIES[kind][:2])[1]
    else:
        chat = smollm._chat if kind == "SmolLM2" else folder_chat(folder, 280)
    chosen = random.Random(0)
    runs = [chat.tokenizer.ids(text) for text in (" ", "▁the", "é", "你", "👋", "\n", "\ufffd")]
    runs += [[token] for token in (*chat.stop_tokens, chat.vocabulary - 1)]
    for _ in range(1000):
        tokens = [n for run in chosen.choices(runs, k=chosen.randrange(6)) for n in run]
        tokens = [n if chosen.random() < 0.9 else chosen.randrange(270) for n in tokens]
        stream, step = TextStream(chat), chosen.randint(1, 3)
        said = [stream.add(tokens[n : n + step]) for n in range(0, len(tokens), step)]
        assert "".join(said) + stream.finish() == chat.decode(tokens), tokens


def test_a_stream_holds_back_only_a_part_of_a_character(smollm):
    stream, tokens = smollm.text_stream(), smollm._chat.tokenizer.ids("a𓀀<|im_end|>")
    assert [stream.add([token]) for token in tokens] == ["a", "", "", "", "𓀀", ""]
    assert stream.finish() == ""
    with pytest.raises(ModelError, match="outside the vocabulary"):
        stream.add([-1])
