"""Finding a model's files, on disk or on Hugging Face, and reading them with plain errors."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from sakshi.adapters.models.cache import cache_folder, fingerprint, reading, writing
from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.strict_json import MAX_DEPTH, has_more_values, shallow

Progress = Callable[[str], None]

MAX_FILE = 128 << 20  # of each file but the weights
MAX_VALUES = 5_000_000
INDEX = "model.safetensors.index.json"
_NEEDED = ["config.json", "tokenizer.json", "tokenizer_config.json"]
_SMALL = [
    *_NEEDED,
    "generation_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    INDEX,
]


def gguf_path(name: str) -> Path | None:
    """The file that a name stands for, unless it stands for a folder or a Hugging Face id."""
    path = os.path.expanduser(name)  # noqa: PTH111
    named = name.lower().endswith(".gguf") and not os.path.isdir(path)  # noqa: PTH112
    return Path(path) if named or os.path.isfile(path) else None  # noqa: PTH113


def find(name: str, progress: Progress, vet: Callable[[Path], object]) -> Path:
    """The folder for a path or a Hugging Face id. The network is used only if files are missing.

    `vet` sees the small files, and may raise, before any weights are downloaded.
    """
    # Unlike pathlib's, these two never raise, however odd the name.
    if os.path.isdir(path := os.path.expanduser(name)):  # noqa: PTH111, PTH112
        return Path(path)
    # The library reads this when it is first imported.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if folder := _known_to_be_whole(name):
        return folder
    folder = _from_hub(name, progress, vet)
    with suppress(OSError), writing(_note_of(name, folder)):
        pass
    return folder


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
        with path.open("rb") as file:
            data = file.read(MAX_FILE + 1)
        if len(data) > MAX_FILE:
            raise unreadable(path, f"it is over {MAX_FILE >> 20} MiB")
        if has_more_values(data, MAX_VALUES):
            raise unreadable(path, f"it has over {MAX_VALUES:,} values")
        return data.decode()
    except OSError as error:
        raise unreadable(path, error.strerror) from None
    except UnicodeError:
        raise unreadable(path, "it is not UTF-8") from None


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    try:
        content = shallow(json.loads(read_text(path)), MAX_DEPTH)
    except (ValueError, RecursionError) as error:
        raise unreadable(path, f"it is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise unreadable(path, "it is not a JSON object")
    return content


def unreadable(path: Path, reason: object) -> ModelError:
    return ModelError(f"Cannot read {path} ({reason}). Download or copy the model again.")


def unsupported(path: Path, reason: object) -> ModelError:
    return ModelError(
        f"The exact engine cannot run {path}: {reason}. The llama backend may, from a GGUF file: "
        "pip install 'sakshi[llama]', then use `--backend llama`, or `backend: llama` in a target."
    )


def _known_to_be_whole(name: str) -> Path | None:
    """The download that the library has passed before. Asking it again would be slow to import."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    with suppress(OSError, ValueError):
        folder = repository / "snapshots" / (repository / "refs" / "main").read_text("ascii")
        with reading(_note_of(name, folder)):
            return folder.resolve()
    return None


def _note_of(name: str, folder: Path) -> Path:
    """An empty file, which says that a download with just these files is whole."""
    files = sorted(path.name for path in folder.iterdir() if path.exists())
    return cache_folder("downloads") / f"{fingerprint(name, str(folder.resolve()), files)}.whole"


def _from_hub(name: str, progress: Progress, vet: Callable[[Path], object]) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class BarOnATerminal(tqdm):
        def __init__(self, *args: Any, disable: bool | None = None, **options: Any) -> None:
            options["disable"] = disable or None  # None draws it unless stderr is a pipe
            super().__init__(*args, **options)  # type: ignore[no-untyped-call]

    download = partial(snapshot_download, name, tqdm_class=BarOnATerminal)

    def fetch(offline: bool) -> Path:
        # The small files come first, so that an unsupported model costs no gigabytes.
        folder = Path(download(allow_patterns=_SMALL, local_files_only=offline))
        if not offline:
            vet(folder)
        weights = [path.name for path in weight_files(folder)]
        download(allow_patterns=weights, local_files_only=offline)
        if offline and not all((folder / file).exists() for file in [*_NEEDED, *weights]):
            raise errors.LocalEntryNotFoundError(name)
        return folder

    try:
        with suppress(errors.LocalEntryNotFoundError):
            return fetch(offline=True)
        progress(f"Downloading {name} from Hugging Face")
        return fetch(offline=False)
    except ModelError:
        raise
    except errors.HFValidationError:
        raise ModelError(
            f"{name!r} is neither a folder nor a Hugging Face id such as "
            "HuggingFaceTB/SmolLM2-135M-Instruct."
        ) from None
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
