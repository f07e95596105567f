"""Keys that vendors' own files have, and that today's converter and transformers do not write."""

import json
from pathlib import Path

import pytest

from sakshi.adapters.models.config import read_config
from sakshi.adapters.models.local import load_model
from tests.engine.families import RELEASED
from tests.engine.random_families import set_key, write_family
from tests.engine.test_tokenizers import GEMMA3, NORMAL, pieces, vocabulary

PATH = Path("model.gguf")
GEMMA_3_QAT = {
    "mm.tokens_per_image": 256,
    "vision.attention.head_count": 16,
    "vision.attention.layer_norm_epsilon": 1e-6,
    "vision.block_count": 27,
    "vision.embedding_length": 1152,
    "vision.feed_forward_length": 4304,
    "vision.image_size": 896,
    "vision.num_channels": 3,
    "vision.patch_size": 14,
}
QWEN_3_CODER = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "attention_bias": False,
    "attention_dropout": 0.0,
    "decoder_sparse_step": 1,
    "dtype": "bfloat16",
    "hidden_act": "silu",
    "max_window_layers": 28,
    "mlp_only_layers": [],
    "output_router_logits": False,
    "qkv_bias": False,
    "rope_scaling": None,
    "router_aux_loss_coef": 0.0,
    "shared_expert_intermediate_size": 0,
    "sliding_window": None,
    "use_qk_norm": True,
    "use_sliding_window": False,
}
PHI_3 = {
    "_name_or_path": "Phi-3-mini-4k-instruct",
    "auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"},
    "embd_pdrop": 0.0,
    "resid_pdrop": 0.0,
}


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("gemma3", GEMMA_3_QAT),
        ("qwen3moe", {"expert_shared_feed_forward_length": 0}),
        ("qwen3moe", {"expert_gating_func": 1, "expert_group_count": 1, "nextn_predict_layers": 0}),
        ("qwen35", {"ssm.v_head_reordered": True, "image_token_id": 7}),
        ("llama with yarn", {"rope.scaling.yarn_ext_factor": 1.0, "a_vendors.own": "note"}),
    ],
)
def test_keys_with_no_part_in_the_logits_change_nothing(name, keys):
    def edit(writer):
        for key, value in keys.items():
            set_key(writer, key, value)
        for key in ("add_padding_token", "add_unknown_token"):
            writer.add_bool(f"tokenizer.ggml.{key}", False)

    with (
        load_model(str(write_family(PATH, name)), threads=1) as plain,
        load_model(str(write_family(PATH, name, edit=edit)), threads=1) as model,
    ):
        assert model.weights == plain.weights


def shape_of(config):
    Path("config.json").write_text(json.dumps(config))
    return read_config(Path()).shape


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Qwen3-30B-A3B", QWEN_3_CODER),
        ("Phi-3.5-mini", PHI_3),
        ("gemma-3-1b", {"hidden_act": "gelu_pytorch_tanh", "a_vendors_own": {"note": 1}}),
    ],
)
def test_options_with_no_part_in_the_logits_change_nothing(name, options):
    assert shape_of(RELEASED[name] | options) == shape_of(RELEASED[name])


def test_yarn_added_to_a_config_extends_its_context():
    config = RELEASED["Qwen3-30B-A3B"] | {"max_position_embeddings": 40960}
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    shape = shape_of(config | {"rope_scaling": yarn | {"extrapolation_factor": 1.0}})
    assert (shape.context, shape.ropes()[0].factor) == (131072, 4)


def test_googles_own_gemma_3_file_gives_the_converters_token_ids():
    def googles(writer):
        pieces("llama", GEMMA3 | {"<start_of_turn>": NORMAL})(writer)
        del writer.kv_data[0]["tokenizer.ggml.add_space_prefix"]

    converted = pieces("llama", GEMMA3 | {"<start_of_turn>": GEMMA3["<eos>"]})
    text = "<start_of_turn>the\nthe a<end_of_turn>\n<start_of_turn>a"
    ids = [vocabulary("gemma3", write)[1].tokenizer.ids(text) for write in (googles, converted)]
    assert ids[0] == ids[1]
    assert vocabulary("llama", googles)[1].tokenizer.ids(text) != ids[1]
