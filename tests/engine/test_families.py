"""Each family against specs/architectures.md, bit for bit, and its files' faults."""

from contextlib import suppress
from pathlib import Path

import gguf
import numpy as np
import pytest

from sakshi.adapters.models.local import BatchLimits, load_model
from sakshi.pipeline.engine.jobs import Job
from sakshi.pipeline.errors import ModelError
from tests.engine.random_families import COMMON, TINY, set_key, write_family
from tests.engine.reference_layers import Described
from tests.engine.running import engine_logits, generate

PATH = Path("model.gguf")
TOKENS = np.random.RandomState(0).randint(3, 300, 40).tolist()
# Receipts hold such digests. If one changes, the code is wrong, or the regime needs a new name.
PINNED = {
    "llama with yarn": "08b740dc236b2e32fd71b0e402b45d7ad811d069a53be46275e416763b076aeb",
    "smollm3": "4e010e6b2706c7e613637e6762acc9b35cf4d11e69cab591e43cea5b48873e88",
    "phi3": "9b6698015dc06e207661efb95dff5254c2a891e3f8e5b9d798d336bac49f028d",
    "gemma3": "e376985aaeff3b60d1f8c8cddf75e1fb7c304a10cf5dbacabd90a702deb4b8da",
    "gemma4": "abd37b1f64a9afca14932b611ae4d50598882a2afc4b5f407260f5cd501d74c8",
    "gemma4 with experts": "9e5996007fd5267684bbe92c51404ad96a299dd3d7a30577465ab0883312e873",
    "qwen3moe": "dd80c8f47cdc926c08d3a956f998c39a7fcb0d5290e6acf893560b63b1f2689a",
    "gpt-oss": "593261fc318d362546bd82fd80b44934cfb98c24f71cf3f04e70dfe6cf64ad1c",
    "qwen35": "7290e053382507123387615f6b581f0f178733e8bfb4fff2d704435dcd774d7c",
    "qwen35moe": "3f660307e4cd9a664a0680dc6f9ae87c9dc0cb75b4850a4528bd2c976fda46d4",
}


def assert_the_specs_bits(tokens):
    reference = Described(PATH)
    with load_model(str(PATH), threads=1) as model:
        assert model.weights == reference.weights_digest()
        logits = engine_logits(model, tokens)
    assert np.isfinite(logits).all()
    assert logits.tobytes() == reference.logits(tokens).tobytes()


@pytest.mark.parametrize("name", TINY)
def test_the_specs_bits(name):
    write_family(PATH, name)
    assert_the_specs_bits(TOKENS)


@pytest.mark.parametrize("name", TINY)
def test_the_pinned_digests_of_every_family(name):
    write_family(PATH, name)
    for threads, rows in ((1, None), (3, 7), (2, 1)):
        with load_model(str(PATH), threads=threads) as model:
            (reply,) = generate(model, [Job(tuple(TOKENS), 9, 900, 0)], BatchLimits(rows=rows))
        assert reply.digest.hex() == PINNED[name]


def change_tensor(name, change):
    return lambda writer: change(writer.tensors[0][name].tensor)


def test_of_experts_with_equal_scores_the_first_are_chosen():
    def alike(router):
        router[:] = router[np.arange(len(router)) % 2]

    write_family(PATH, "qwen3moe", edit=change_tensor("blk.0.ffn_gate_inp.weight", alike))
    assert_the_specs_bits(TOKENS[:3])


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_score_that_is_not_finite_ends_the_job(poison):
    spoil = change_tensor("blk.0.ffn_gate_inp.bias", lambda bias: bias.put(5, poison))
    with load_model(str(write_family(PATH, "gpt-oss", edit=spoil)), threads=1) as model:
        assert "overflow" in str(generate(model, [Job(tuple(TOKENS), 2, 0, 0)])[0])


def test_longrope_takes_its_short_factors_in_a_short_context():
    write_family(PATH, "phi3", {"context_length": 16})
    assert_the_specs_bits(TOKENS[:5])


def test_keys_that_a_sharing_layer_does_not_use_are_no_part_of_the_model():
    with load_model(str(write_family(PATH, "gemma4")), threads=1) as plain:
        write_family(PATH, "gemma4", edit=extra("blk.3.attn_k_norm.weight"))
        with load_model(str(PATH), threads=1) as model:
            assert model.weights == plain.weights


def digests(name, edit=lambda writer: None, changes=None):
    with load_model(str(write_family(PATH, name, changes, edit)), threads=1) as model:
        return model.weights, engine_logits(model, TOKENS[:5]).tobytes()


def test_a_sharing_layers_queries_are_taken_from_a_fused_tensor():
    def fuse(writer):
        queries = writer.tensors[0].pop("blk.3.attn_q.weight").tensor
        fused = np.concatenate([queries, queries[::-1]])
        writer.add_tensor("blk.3.attn_qkv.weight", fused, raw_dtype=gguf.GGMLQuantizationType.Q8_0)

    assert digests("gemma4", fuse) == digests("gemma4")


@pytest.mark.parametrize("name", ["attention.layer_norm_rms_epsilon", "final_logit_softcapping"])
def test_numbers_with_one_binary32_give_the_same_logits(name):
    def double(value):
        def edit(writer):
            del writer.kv_data[0][f"gemma4.{name}"]
            writer.add_float64(f"gemma4.{name}", value)

        return digests("gemma4", edit, {"embedding_length": 96})

    assert double(0.8999999469518661) == double(0.900000005364418)


@pytest.mark.parametrize(
    ("changes", "context"),
    [
        ({"context_length": 160}, 2048),
        ({"context_length": 4000}, 4000),
        ({"context_length": 160, "rope.scaling.original_context_length": 0}, 2560),
    ],
)
def test_yarn_extends_the_context(changes, context):
    write_family(PATH, "llama with yarn", changes)
    assert Described(PATH).model["context"] == context
    assert_the_specs_bits(TOKENS[:3])


@pytest.mark.parametrize("name", TINY)
def test_a_file_with_any_size_changed_is_refused_or_runs(name):
    """Kernels check no index, so a size that the loader let through wrongly would crash."""
    sizes = {k: v for k, v in (COMMON | TINY[name][1]).items() if type(v) is int}
    for size, value in sizes.items():
        for other in (0, 1, value + 1, 2 * value):
            write_family(PATH, name, edit=key(size, other))
            with suppress(ModelError), load_model(str(PATH), threads=1) as model:
                generate(model, [Job(tuple(TOKENS), 3, 0, 0)])


def key(name, value):
    return lambda writer: set_key(writer, name, value)


def without(name):
    return lambda writer: writer.tensors[0].pop(name, None) or writer.kv_data[0].pop(name)


def extra(name):
    return lambda writer: writer.add_tensor(name, np.ones(1, np.float32))


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("smollm3", key("attention.sliding_window", 9), "sets attention_sliding_window"),
        ("smollm3", key("attention.rope_pattern", [True]), "one entry for each of 4 layers"),
        ("llama with yarn", key("rope.scaling.yarn_log_multiplier", 0.1), "yarn_log_multiplier"),
        ("llama with yarn", key("rope.freq_base", 1.0), "rope_theta above 1"),
        ("phi3", key("rope.dimension_count", 64), "the metadata makes it (32,)"),
        ("phi3", without("rope_factors_short.weight"), "only one of rope_factors"),
        ("phi3", key("feed_forward_length", 64), "ffn_up.weight is (192, 64)"),
        ("gemma3", key("attn_logit_softcapping", 50.0), "attn_logit_softcapping"),
        ("gemma3", key("rope.dimension_count", 64), "rotates 64 numbers of a head of 32"),
        ("gemma3", key("rope.dimension_count", 7), "rotated part of a head is 7"),
        ("gemma3", key("attention.value_length", 16), "attention_value_length is 16"),
        ("gemma3", key("attention.causal", False), "attention_causal"),
        ("gemma3", key("rope.scaling.attn_factor", 2.0), "attn_factor is 2.0"),
        ("gemma3", key("rope.global.freq_base", 1e6), "rope_global_freq_base"),
        ("gemma3", lambda w: w.add_uint32("prism.hadamard.version", 1), "prism.hadamard"),
        ("gemma4", key("attention.sliding_window_pattern", 2), "Expected `array`"),
        ("gemma4", key("attention.sliding_window_pattern", True), "Expected `array`"),
        ("qwen3moe", key("expert_weights_norm", False), "expert_weights_norm"),
        ("qwen3moe", key("nextn_predict_layers", 1), "nextn_predict_layers"),
        ("gemma4", extra("blk.3.attn_k.scale"), "attn_k.scale has no place"),
        ("gemma4", key("attention.shared_kv_layers", 1), "layer 3 cannot use the keys of layer 2"),
        ("gemma4", key("attention.shared_kv_layers", 9), "cannot use the keys"),
        ("gemma4", key("attention.head_count_kv", [2, 2, 4, 2]), "layer 2 cannot use"),
        ("gemma4", key("feed_forward_length", [32, 32]), "one entry for each"),
        ("gemma4", key("embedding_length_per_layer_input", 8), "own embedding is 8"),
        ("gemma4", without("rope_freqs.weight"), "rope_freqs.weight is missing"),
        ("gemma4 with experts", without("blk.1.ffn_gate_inp.weight"), "has no place"),
        ("qwen3moe", key("expert_used_count", 41), "uses 41 experts of 40"),
        ("qwen3moe", key("expert_count", 20), "the metadata makes it (20, 64)"),
        ("qwen3moe", key("expert_gating_func", 2), "expert_gating_func"),
        ("qwen3moe", extra("blk.0.ffn_down_exps.scale"), "ffn_down_exps.scale has no place"),
        ("gpt-oss", without("blk.1.attn_sinks.weight"), "attn_sinks.weight is missing"),
        ("gpt-oss", without("gpt-oss.attention.sliding_window"), "not give attention_sliding"),
        ("qwen35", key("ssm.inner_size", 64), "ssm_inner_size is 64"),
        ("qwen35", key("ssm.group_count", 3), "recurrent heads is 4"),
        ("qwen35", key("ssm.conv_kernel", 3), "ssm_conv1d.weight is (256, 4)"),
        ("qwen35", key("rope.dimension_sections", [1, 1, 1, 1]), "a pair with no position"),
        ("qwen35", key("nextn_predict_layers", 3), "no layers"),
        ("qwen35", key("block_count", 2**20), "block_count"),
    ],
)
def test_a_file_that_we_cannot_honour_is_refused_by_name(name, edit, message):
    with pytest.raises(ModelError) as caught:
        load_model(str(write_family(PATH, name, edit=edit)))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("gemma3", {"attention.sliding_window": 17}),
        ("gemma3", {"rope.freq_base_swa": 500.0}),
        ("gemma4", {"final_logit_softcapping": 4.0}),
        ("qwen3moe", {"expert_used_count": 2}),
        ("phi3", {"rope.scaling.attn_factor": 1.2}),
        ("smollm3", {"attention.rope_pattern": [True, True, False, True]}),
    ],
)
def test_the_weights_digest_covers_the_description(name, change):
    digests = set()
    for changes in ({}, change):
        with load_model(str(write_family(PATH, name, changes)), threads=1) as model:
            digests.add(model.weights)
    assert len(digests) == 2
