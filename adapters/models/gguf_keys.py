"""Which GGUF keys may be left unread (specs/architectures.md, section 5.3).

A key matters if llama.cpp computes by it in one of our architectures, if its converter writes it
for them to record a step, or if it lies in a group that only describes steps. Vendors' other keys,
such as those of a vision model, have no part in the logits. Names have an underscore for each dot.
"""

_GROUPS = ("attention_", "expert_", "rope_")
_WITHOUT_EFFECT = {
    "attention_layer_norm_epsilon",
    "expert_feed_forward_length",  # experts, and shared ones, show by their tensors
    "expert_shared_feed_forward_length",
    "rope_dimension_sections",  # in text, each of an image's axes holds the position
    "rope_scaling_finetuned",
}
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "attention_causal": (True,),
    "attn_logit_softcapping": (0,),
    "classifier_free_guidance": (False,),
    "embedding_length_out": (0,),
    "embedding_scale": (0, 1),
    "expert_gating_func": (0, 1),  # none, and softmax
    "expert_group_count": (0, 1),
    "expert_group_used_count": (0, 1),
    "expert_weights_norm": (True,),
    "expert_weights_scale": (0, 1),
    "final_logit_softcapping": (0,),
    "logit_scale": (0, 1),
    "nextn_predict_layers": (0,),
    "residual_scale": (0, 1),
    "rope_scaling_yarn_ext_factor": (1,),
    "ssm_v_head_reordered": (True,),
}
"""The values with which a key changes nothing. For the rest of the groups that is 0 or false."""


def is_harmless(key: str, value: object) -> bool:
    if key in _NEUTRAL:
        return value in _NEUTRAL[key]
    return key in _WITHOUT_EFFECT or not key.startswith(_GROUPS) or value == 0
