"""Writes checkpoints with random weights, and converts them. It runs in `.tools/converter`.

Each argument after llama.cpp's source is a folder with an `order.json`: see `converted.py`.
"""

import io
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

TEMPLATE = "{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}{% endfor %}"
SPECIAL = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
LINES = (Path(__file__).parents[2] / "LICENSE").read_text().splitlines()
FLOAT4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
WITH_IMAGES = {
    "gemma-3-4b": ("Gemma3", "language_model.model."),
    "gemma-4": ("Gemma4", "model.language_model."),
    "Qwen3.5-4B": ("Qwen3_5", "model.language_model."),
    "Qwen3.5-35B": ("Qwen3_5Moe", "model.language_model."),
}
"""Models released inside a class that also sees images, and where that keeps the text's tensors."""


def random_like(name: str, old: torch.Tensor, config: dict) -> torch.Tensor:
    """Nothing stays at one or zero, where leaving it out would not show."""
    noise = torch.randn(old.shape)
    if name.endswith(("A_log", "dt_bias")):
        return noise - 1  # states that last from one token to dozens
    if name.endswith("sinks"):
        return noise + 2
    if name.endswith("bias"):
        return noise * 0.25
    if old.ndim == 1:
        # A gain starts at 0 in the families that add 1 to it. Gemma 4 does not scale its scores.
        unscaled = config["model_type"] == "gemma4_text" and name.endswith("q_norm.weight")
        return (old + noise.clamp(-2, 2) * 0.25) * (len(old) ** -0.5 if unscaled else 1)
    spread = old.shape[-1] ** -0.5
    if "embed_tokens" in name and not config["model_type"].startswith("gemma"):
        spread *= 4
    return noise * spread


def as_mxfp4(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Fills experts [expert, input, output] from random blocks and scales, and gives those."""
    experts, inputs, outputs = weights.shape
    blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
    usual = 127 - round(np.log2(1.5 * inputs**0.5))
    scales = torch.randint(usual - 1, usual + 2, blocks.shape[:3], dtype=torch.uint8)
    for into, codes, powers in zip(weights, blocks, scales, strict=True):
        numbers = FLOAT4[torch.stack([codes & 15, codes >> 4], -1).flatten(-2).int()]
        into.copy_((numbers * 2 ** (powers[..., None] - 127.0)).flatten(-2).T)
    return blocks, scales


def write_weights(folder: Path, config: dict, tokens: list[int]) -> tuple[str, dict]:
    """Saves transformers' logits, and gives its class's name and its tensors."""
    torch.manual_seed(0)
    settings = transformers.AutoConfig.for_model(**json.loads(json.dumps(config)))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(settings, attn_implementation="eager")
    model.to_empty(device="cpu").tie_weights()
    for name, module in model.named_modules():  # filling every matrix twice would be slow
        if not any(each.ndim > 1 for each in module.parameters(recurse=False)) or "embed" in name:
            model._init_weights(module)
    packed = {}
    for name, tensor in model.state_dict().items():
        if config["model_type"] == "gpt_oss" and name.endswith("_proj"):
            packed[f"{name}_blocks"], packed[f"{name}_scales"] = as_mxfp4(tensor)
        else:
            start = tensor.fill_(1) if name.endswith(("scale", "scalar")) else tensor
            tensor.copy_(random_like(name, start, config).bfloat16())
    np.save(folder.parent / "logits.npy", model(torch.tensor([tokens])).logits[0].numpy())
    fused = config["model_type"] != "qwen3_moe"
    model.bfloat16().save_pretrained(folder, save_original_format=not fused)
    tensors = load_file(folder / "model.safetensors")
    kept = {name: each for name, each in tensors.items() if f"{name}_blocks" not in packed}
    return type(model).__name__, kept | packed


def draft_layer(tensors: dict, config: dict) -> dict:
    """Qwen 3.5 is released with one more layer, which predicts a second token."""
    last, width = f"model.layers.{config['num_hidden_layers'] - 1}.", config["hidden_size"]
    layer = {
        name.replace(last, "mtp.layers.0."): each.flip(0)
        for name, each in tensors.items()
        if name.startswith(last)
    }
    shapes = dict.fromkeys(("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"), (width,))
    shapes["fc"] = (width, 2 * width)
    return layer | {
        f"mtp.{name}.weight": (torch.randn(shape) / 16).bfloat16() for name, shape in shapes.items()
    }


def write_checkpoint(folder: Path, name: str, config: dict, tokens: list[int]) -> None:
    config = config | {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
    architecture, tensors = write_weights(folder, config, tokens)
    if "mtp_num_hidden_layers" in config:
        tensors |= draft_layer(tensors, config)
    write_tokenizer(folder, name, config["vocab_size"])
    if config["model_type"] == "gpt_oss":
        config |= {"quantization_config": {"quant_method": "mxfp4"}}
    for start, (family, prefix) in WITH_IMAGES.items():
        if name.startswith(start):
            architecture = f"{family}ForConditionalGeneration"
            tensors = {key.replace("model.", prefix, 1): each for key, each in tensors.items()}
            config = {
                "model_type": config["model_type"].removesuffix("_text"),
                "tie_word_embeddings": config["tie_word_embeddings"],
                "text_config": config,
            }
    save_file(tensors, folder / "saving", {"format": "pt"})
    (folder / "saving").replace(folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architectures": [architecture]} | config))


def write_tokenizer(folder: Path, name: str, size: int) -> None:
    """A small one, of the kind that the converter expects of the family."""
    special, options = [*SPECIAL.values(), "<|endoftext|>"], SPECIAL | {"chat_template": TEMPLATE}
    if name == "Phi-3.5-mini":  # its converter would put the fourth in the place of a byte
        special.pop()
    if name.startswith(("gemma", "Phi-3.5")):
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence(steps)
        first = special + [f"<0x{byte:02X}>" for byte in range(256)]
        trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=first, show_progress=False)
        options["tokenizer_class"] = "PreTrainedTokenizerFast"
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        )
        options["tokenizer_class"] = "GPT2Tokenizer"
    tokenizer.train_from_iterator(LINES, trainer)
    described = json.loads(tokenizer.to_str())
    del described["added_tokens"][len(special) :]  # the bytes are plain tokens
    (folder / "tokenizer.json").write_text(json.dumps(described))
    (folder / "tokenizer_config.json").write_text(json.dumps(options))
    if name.startswith(("gemma-3", "Phi-3.5")):
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(LINES),
            model_writer=(pieces := io.BytesIO()),
            model_type="bpe",
            vocab_size=size,
            byte_fallback=True,
            minloglevel=2,
        )
        (folder / "tokenizer.model").write_bytes(pieces.getvalue())


def convert(source: Path, checkpoint: Path, target: Path) -> None:
    converter = runpy.run_path(str(source / "convert_hf_to_gguf.py"))
    # The converter knows a pre-tokenizer only by the ids that a released vocabulary gives.
    sys.modules["conversion.base"].TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
    sys.argv[1:] = [str(checkpoint), "--outfile", str(target), "--outtype", "bf16", "--no-lazy"]
    converter["main"]()


def main(source: Path, *folders: Path) -> None:
    sys.path[0] = str(source)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for folder in folders:
        write_checkpoint(folder / "checkpoint", **json.loads((folder / "order.json").read_text()))
        convert(source, folder / "checkpoint", folder / "partial")
        (folder / "partial").replace(folder / "BF16.gguf")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
