"""Finding a model's files, on disk or on Hugging Face, and reading them with plain errors."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sakshi.pipeline.errors import ModelError

Progress = Callable[[str], None]

INDEX = "model.safetensors.index.json"
_DESCRIPTIONS = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    INDEX,
]


def find(name: str, progress: Progress) -> Path:
    """The folder for a path or a Hugging Face id. The network is used only if files are missing."""
    if name.lower().endswith(".gguf"):
        raise ModelError(
            f"{name}: GGUF files are not supported. Give a Hugging Face id, or a folder with "
            "config.json, tokenizer.json and safetensors weights."
        )
    path = Path(name).expanduser()
    if name and os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises for an overlong name)
        return path
    # The library reads this when it is first imported.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except errors.HFValidationError:
        raise ModelError(
            f"{name!r} is neither a folder nor a Hugging Face id such as "
            "HuggingFaceTB/SmolLM2-135M-Instruct."
        ) from None
    if isinstance(config, str) and _complete(Path(config).parent):
        return Path(config).parent
    progress(f"Downloading {name} from Hugging Face")
    return _download(name)


def weight_files(folder: Path) -> list[Path]:
    shards = read_json(folder / INDEX, optional=True).get("weight_map")
    if not shards:
        return [folder / "model.safetensors"]
    names: list[Any] = list(shards.values()) if isinstance(shards, dict) else [None]
    if not all(isinstance(name, str) and name == Path(name).name for name in names):
        raise ModelError(f"{folder / INDEX} must map each tensor to a file in the same folder.")
    return [folder / name for name in sorted(set(names))]


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except OSError as error:
        raise unreadable(path, error.strerror) from None
    except UnicodeError:
        raise unreadable(path, "it is not UTF-8") from None


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise unreadable(path, f"it is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise unreadable(path, "it is not a JSON object")
    return content


def unreadable(path: Path, reason: object) -> ModelError:
    return ModelError(f"Cannot read {path} ({reason}). Download or copy the model again.")


def _complete(folder: Path) -> bool:
    needed = [folder / "tokenizer.json", folder / "tokenizer_config.json", *weight_files(folder)]
    return all(path.exists() for path in needed)


def _download(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    from sakshi.adapters.models.config import read_config

    try:
        # The small files come first, so that an unsupported model costs no gigabytes.
        folder = Path(snapshot_download(name, allow_patterns=_DESCRIPTIONS))
        read_config(folder)
        snapshot_download(name, allow_patterns=[path.name for path in weight_files(folder)])
    except ModelError:
        raise
    except errors.RepositoryNotFoundError:
        raise ModelError(
            f"{name} is not a folder, and Hugging Face has no such model or keeps it private. "
            "Check the name; for a gated model, accept its terms and set HF_TOKEN."
        ) from None
    except Exception as error:  # the library lets its HTTP client's errors through
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"{name} is not a folder, and cannot be downloaded from Hugging Face ({cause}). "
            "Check the name and the network, or give the path of a folder that holds the model."
        ) from None
    return folder
