"""GGUF files against the spec bit for bit, and against llama.cpp's own programs."""

import json
import struct
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import gguf
import numpy as np
import pytest

from sakshi.adapters.models.gguf_chat import gguf_chat
from sakshi.adapters.models.gguf_file import read_gguf
from sakshi.adapters.models.local import load_model
from sakshi.pipeline.engine.jobs import Job
from sakshi.pipeline.errors import ModelError
from tests.engine.converted import llama_logits, quantise
from tests.engine.gguf_file import add_smollm_tokenizer, llama_cpp, smollm_gguf
from tests.engine.random_gguf import LATER_TYPES, SHAPES, Size, later_types, q4_k_m, write_gguf
from tests.engine.reference import Reference
from tests.engine.running import ask, engine_logits, generate
from tests.support.cli import missing

PATH = Path("model.gguf")
GATE = "blk.1.ffn_gate.weight"
TEXT = (
    "I'LL say it's  the river's 12345 stones,\r\n\n\tthere:   été, नमस्ते 👋🏽 你好!! x=(1+22)/333;\n"
    "</s> the<|im_end|>rest <s>  a²٣ the   "
)


def llama3_rope(writer):
    writer.add_tensor("rope_freqs.weight", np.repeat(np.float32([1, 3.5, 8, 8]), 8))


def linear_rope(writer):
    writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
    writer.add_rope_scaling_factor(4)


VARIANTS = {
    "llama": {},
    "llama 3": {"edit": llama3_rope, "size": Size(tied=True)},
    "linear rope": {"edit": linear_rope, "kind_of": lambda _: "Q5_K"},
    "later types": {"kind_of": later_types},
    "qwen2": {"architecture": "qwen2", "size": Size(heads=32, kv_heads=1, head_size=8)},
    "qwen3": {"architecture": "qwen3", "size": Size(head_size=128)},
}
FAMILIES = {
    "Llama 3.2 1B": {"edit": llama3_rope},
    "Qwen 2.5 1.5B": {"architecture": "qwen2"},
    "Qwen 3 0.6B": {"architecture": "qwen3"},
}


def gap_from_llama_cpp(path):
    """How far the logits after a prompt are from llama.cpp's, as a share of their spread."""
    llama_cpp("debug", "-m", path, "-p", "the river is there " * 6, "--save-logits", "-t", 1)
    tokens = np.fromfile(f"data/llamacpp-{path.stem}-tokens.bin", np.int32).tolist()
    expected = np.fromfile(f"data/llamacpp-{path.stem}.bin", np.float32)
    with load_model(str(path)) as model:
        return (engine_logits(model, tokens)[-1] - expected).std() / expected.std()


def refusal(path=PATH):
    with pytest.raises(ModelError) as caught:
        load_model(str(path))
    return str(caught.value)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_specs_bits(variant):
    reference, tokens = Reference(write_gguf(PATH, **VARIANTS[variant])), [1, 299, 5, 17, 260, 2, 9]
    with load_model(str(PATH)) as model:
        assert model.weights == reference.weights_digest()
        assert engine_logits(model, tokens).tobytes() == reference.logits(tokens).tobytes()


@pytest.mark.parametrize("variant", VARIANTS)
def test_llama_cpps_logits(variant):
    assert gap_from_llama_cpp(write_gguf(PATH, **VARIANTS[variant])) < 0.04


@pytest.mark.parametrize("name", SHAPES)
def test_llama_cpps_logits_at_a_real_models_widths(name):
    size = SHAPES[name]._replace(layers=2, context=256)
    write_gguf(PATH, partial(q4_k_m, size.layers), size=size, **FAMILIES.get(name, {}))
    gap = gap_from_llama_cpp(PATH)
    PATH.unlink()  # pytest would keep its hundreds of megabytes
    assert gap < 0.02


def test_llama_cpps_logits_for_a_trained_model_in_the_later_types():
    """Only `ffn_down` is wide enough for blocks of 256. Each type gets three layers."""
    kinds = {f"blk.{n + 4}.ffn_down.weight": kind for n, kind in enumerate(LATER_TYPES * 3)}
    quantise(smollm_gguf(), PATH, "Q8_0", kinds)
    assert {each.kind for each in read_gguf(PATH).tensors.values()} > set(LATER_TYPES)
    with load_model(str(PATH), threads=1) as model:
        tokens = ask(model, "Why do rivers bend?")
        ours, theirs = engine_logits(model, tokens), llama_logits(PATH, tokens, 256)
    PATH.unlink()  # pytest would keep its hundreds of megabytes
    assert (ours - theirs).std() / theirs.std() < 0.06


def test_a_q8_0_file_is_the_same_model_as_its_checkpoint(smollm):
    with load_model(str(smollm_gguf())) as model:
        assert model.weights == smollm.weights
        job = Job(ask(model, TEXT), 6, 700, 0)
        assert job.prompt == ask(smollm, TEXT)
        assert generate(model, [job]) == generate(smollm, [job])


def with_tokenizer(rule, keys=()):
    def edit(writer):
        if rule != "SentencePiece":
            for key in [key for key in writer.kv_data[0] if key.startswith("tokenizer.")]:
                del writer.kv_data[0][key]
            add_smollm_tokenizer(writer, rule)
        for key, value in dict(keys).items():
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))

    return write_gguf(PATH, edit=edit)


@pytest.mark.parametrize(
    "rule", ["gpt-2", "smollm", "llama-bpe", "smaug-bpe", "qwen2", "tekken", "SentencePiece"]
)
def test_llama_cpps_token_ids(rule):
    with_tokenizer(rule)
    Path("text").write_bytes(TEXT.encode())
    listed = llama_cpp("tokenize", "-m", PATH, "-f", "text", "--ids", "--no-bos", "--no-escape")
    tokenizer = gguf_chat(read_gguf(PATH), 2**16).tokenizer
    assert list(tokenizer.ids(TEXT)) == json.loads(listed)
    plain = TEXT.partition("</s>")[0]
    assert tokenizer.text(tokenizer.ids(plain)) == plain


@pytest.mark.parametrize(
    ("rule", "scheme"),
    [("qwen2", "never"), ("qwen2", "first")]
    + [("SentencePiece", scheme) for scheme in ("never", "first", "always")],
)
def test_the_keys_of_todays_converter_give_todays_llama_cpps_token_ids(rule, scheme):
    if not find_spec("llama_cpp"):  # it is newer than the programs, which ignore these keys
        missing("llama-cpp-python")
    from llama_cpp import Llama

    keys = {"clean_spaces": True, "normalizer.nfc": True, "metaspace.prepend_scheme": scheme}
    with_tokenizer(rule, keys | {"normalizer.lowercase": False, "normalizer.strip_accents": False})
    ours = gguf_chat(read_gguf(PATH), 2**16).tokenizer
    peer = Llama(str(PATH), vocab_only=True, verbose=False)
    for text in (TEXT, "e\u0301te\u0301 , the A\u030a", "<|im_end|>the", "<s>the", "▁the", ""):
        assert list(ours.ids(text)) == peer.tokenize(text.encode(), add_bos=False, special=True)


@pytest.mark.parametrize("opening", ["", "{{ bos_token }}"])
def test_a_prompt_opens_with_one_beginning_token(opening):
    write_gguf(PATH, edit=lambda writer: writer.add_chat_template(opening + "a"))
    with load_model(str(PATH)) as model:
        assert (prompt := ask(model, ""))[0] == prompt.count(1) == 1


def test_keys_with_no_part_in_a_chat_are_allowed():
    def usual(writer):
        for name in ("padding", "seperator", "mask", "fim_pre", "prefix"):
            writer.add_uint32(f"tokenizer.ggml.{name}_token_id", 0)
        writer.add_add_sep_token(False)
        writer.add_bool("tokenizer.ggml.clean_spaces", True)
        writer.add_layer_norm_eps(1e-12)
        writer.add_causal_attention(True)
        writer.add_pooling_type(gguf.PoolingType.LAST)
        writer.add_chat_template([{"name": "tool_use", "template": "a"}])

    with load_model(str(write_gguf(PATH))) as plain:
        expected = plain.weights, ask(plain, TEXT), "the , a ."
    with load_model(str(write_gguf(PATH, edit=usual))) as model:
        said = model.text(ask(model, "the , a ."))
        assert (model.weights, ask(model, TEXT), said[-9:]) == expected


def test_a_cut_character_costs_no_other():
    tokenizer = gguf_chat(read_gguf(write_gguf(PATH)), 300).tokenizer
    assert tokenizer.text(tokenizer.ids("the 你好")[:-1]) == "the 你\ufffd"


def test_a_split_file_is_the_same_model():
    llama_cpp("gguf-split", "--split-max-tensors", 8, write_gguf(PATH), "part")
    first, second, third = sorted(Path().glob("part-*"))
    with load_model(str(PATH)) as whole, load_model(str(first)) as split:
        assert (split.weights, split.tokenizer) == (whole.weights, whole.tokenizer)
    assert "give the one named -00001-of-" in refusal(second)
    key = b"split.tensors.count" + struct.pack("<I", gguf.GGUFValueType.INT32)
    first.write_bytes(first.read_bytes().replace(key + bytes([21]), key + bytes([22])))
    assert "hold 21 tensors" in refusal(first)
    third.replace(second)
    assert "not part 2" in refusal(first)
    second.unlink()
    assert second.name in refusal(first)


def tensor(name, shape, kind=gguf.GGMLQuantizationType.F32):
    def edit(writer):
        writer.tensors[0].pop(name, None)
        stored = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor(name, np.zeros(stored, np.uint8), raw_dtype=kind)

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda w: w.add_string("general.architecture", "gemma2"), "architecture is 'gemma2'"),
        (tensor(GATE, (512, 256), gguf.GGMLQuantizationType.IQ2_S), f"{GATE} is IQ2_S"),
        (tensor(GATE, (512, 128)), "the metadata makes it (512, 256)"),
        (tensor("blk.0.attn_q.bias", (256,)), "attn_q.bias has no place"),
        (lambda w: w.tensors[0].pop(GATE), f"{GATE} is missing"),
        (lambda w: w.add_block_count(2**13), "blk.2.attn_norm.weight is missing"),
        (lambda w: w.add_expert_count(8), "expert_count"),
        (lambda w: w.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE), "longrope"),
        (lambda w: w.add_rope_dimension_count(32), "rope_dimension_count"),
        (lambda w: w.add_attn_logit_softcapping(30), "softcapping"),
        (lambda w: w.add_head_count_kv(3), "multiple of 3"),
        (lambda w: w.add_tokenizer_model("t5"), "tokenizer is 't5'"),
        (lambda w: w.add_tokenizer_model("gpt2"), "pre-tokenizer is 'default'"),
        (lambda w: w.add_add_eos_token(True), "add_eos_token"),
        (lambda w: w.add_bool("tokenizer.ggml.normalizer.lowercase", True), "lowercase"),
        (lambda w: w.add_string("tokenizer.ggml.metaspace.prepend_scheme", "last"), "'last'"),
        (lambda w: w.add_causal_attention(False), "causal"),
    ],
)
def test_what_we_do_not_implement_is_named_with_the_other_backend(edit, message):
    said = refusal(write_gguf(PATH, edit=edit))
    assert message in said
    assert "--backend llama" in said


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda w: w.add_eos_token_id(300), "does not fit"),
        (lambda w: w.add_array("tokenizer.ggml.suppress_tokens", [300]), "suppress_tokens"),
        (lambda w: w.add_token_list(["a"] * 300), "a token twice"),
        (lambda w: setattr(w.tensors[0]["output.weight"], "dtype", 12) or llama3_rope(w), "room"),
        (tensor("token_embd.weight", (299, 256)), "makes it (299, 256)"),
        (tensor("rope_freqs.weight", (32,)), "too small a number"),
        (lambda w: w.kv_data[0].pop("tokenizer.chat_template"), "no chat template"),
    ],
)
def test_an_inconsistent_file(edit, message):
    assert message in refusal(write_gguf(PATH, edit=edit))


def test_a_truncated_file_or_one_with_overlapping_tensors():
    content = write_gguf(PATH).read_bytes()
    for length in (0, 3, 20, 200, 3000, 7000, len(content) // 2, len(content) - 40):
        PATH.write_bytes(content[:length])
        assert "Cannot read" in refusal()
    place = content.index(GATE.encode()) + len(GATE) + struct.calcsize("<IQQI")
    PATH.write_bytes(content[:place] + struct.pack("<Q", 32) + content[place + 8 :])
    assert "overlaps" in refusal()


def test_a_damaged_header_is_mostly_refused_and_never_crashes():
    content, random = write_gguf(PATH).read_bytes(), np.random.default_rng(0)
    words, tensors = content.index(b"<0x05>"), content.index(b"tokenizer.ggml.bos_token_id")
    header, refused = [*range(words), *range(tensors, gguf.GGUFReader(PATH).data_offset)], 0
    for place in random.choice(header, 300):
        with PATH.open("r+b") as file:
            file.write(content[:place] + random.bytes(1) + content[place + 1 : header[-1] + 1])
        try:
            with load_model(str(PATH), threads=1) as model:
                generate(model, [Job((1, 5), 2, 0, 0)])
        except ModelError:
            refused += 1
    assert refused > 200
