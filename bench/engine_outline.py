"""A released model's GGUF file with holes for its weights. It runs in `.tools/converter`.

Its arguments are llama.cpp's source, the model's name, its settings as JSON, and an empty folder.
"""

import json
import runpy
import struct
import sys
from pathlib import Path

import torch
import transformers

from tests.engine.families import VOCABULARY
from tests.engine.make_converted import write_tokenizer


def write_hollow_checkpoint(folder: Path, name: str, config: dict) -> None:
    settings = transformers.AutoConfig.for_model(**config, pad_token_id=None)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(settings)
    header, end = {}, 0
    for key, tensor in model.state_dict().items():
        if key != "lm_head.weight" or not config["tie_word_embeddings"]:
            start, end = end, end + 2 * tensor.numel()
            header[key] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [start, end]}
    with (folder / "model.safetensors").open("wb") as file:
        text = json.dumps(header).encode()
        file.truncate(file.write(struct.pack("<Q", len(text)) + text) + end)
    ends = {"architectures": [type(model).__name__], "bos_token_id": 1, "eos_token_id": 2}
    (folder / "config.json").write_text(json.dumps(config | ends))
    write_tokenizer(folder, name, VOCABULARY)
    if config["model_type"] == "gemma4_text":  # the converter fills the others' vocabularies
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        unused = range(VOCABULARY, config["vocab_size"])
        tokenizer["model"]["vocab"] |= {f"<unused{number}>": number for number in unused}
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def write_holes(writer, **_: object) -> None:
    writer.write_ti_data_to_file()
    (file,), (tensors,) = writer.fout, writer.tensors
    file.truncate(file.tell() + 32 + sum(each.nbytes + 32 for each in tensors.values()))


def main(source: str, name: str, settings: str, folder: str) -> None:
    write_hollow_checkpoint(Path(folder), name, config := json.loads(settings))
    sys.path.insert(0, source)
    converter = runpy.run_path(f"{source}/convert_hf_to_gguf.py")
    sys.modules["conversion.base"].TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
    sys.modules["gguf"].GGUFWriter.write_tensors_to_file = write_holes
    sys.argv[1:] = [folder, "--outfile", f"{folder}/outline.gguf", "--outtype", "bf16"]
    sys.argv += ["--no-mtp"] * ("mtp_num_hidden_layers" in config)
    converter["main"]()


if __name__ == "__main__":
    main(*sys.argv[1:])
