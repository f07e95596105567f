"""Finding a model's folder, on disk or on Hugging Face. Each failure names its cause and remedy."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from sakshi.adapters.models.cache import cache_folder, fingerprint, reading, writing
from sakshi.adapters.models.folder import INDEX, ProgressCallback, weight_files
from sakshi.pipeline.errors import ModelError

_NEEDED = ["config.json", "tokenizer.json", "tokenizer_config.json"]
_OPTIONAL = [
    *("generation_config.json", "special_tokens_map.json", INDEX),
    *("chat_template.jinja", "chat_template.json"),
]
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.ENOTDIR)
_USE_A_FOLDER = "or give the path of a folder that holds the model"


def find(name: str, progress: ProgressCallback, vet: Callable[[Path], object]) -> Path:
    """The folder for a path or a Hugging Face id. The network is used only if files are missing.

    `vet` sees the small files, and may raise, before any weights are downloaded.
    """
    # Unlike pathlib's, these two never raise, however odd the name.
    if os.path.isdir(path := os.path.expanduser(name)):  # noqa: PTH111, PTH112
        return Path(path)
    # The library reads this when it is first imported.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from huggingface_hub.constants import HF_HUB_CACHE
    except ValueError as error:
        raise ModelError(f"An HF_ environment variable is not valid ({error}).") from None
    if folder := _known_to_be_whole(name, HF_HUB_CACHE):
        return folder
    try:
        folder = _from_hub(name, progress, vet)
    except ModelError:
        raise
    except Exception as error:  # the library lets its HTTP client's errors through
        raise ModelError(_explained(name, error, HF_HUB_CACHE)) from None
    with suppress(OSError), writing(_note_of(name, folder)):
        pass
    return folder


def _known_to_be_whole(name: str, cache: str) -> Path | None:
    """The download that the library has passed before. Asking it again would be slow to import."""
    repository = Path(cache, f"models--{name.replace('/', '--')}")
    with suppress(OSError, ValueError):
        folder = repository / "snapshots" / (repository / "refs" / "main").read_text("ascii")
        with reading(_note_of(name, folder)):
            return folder.resolve()
    return None


def _note_of(name: str, folder: Path) -> Path:
    """An empty file, which says that a download with just these files is whole."""
    files = sorted(path.name for path in folder.iterdir() if path.exists())
    return cache_folder("downloads") / f"{fingerprint(name, str(folder.resolve()), files)}.whole"


def _from_hub(name: str, progress: ProgressCallback, vet: Callable[[Path], object]) -> Path:
    from huggingface_hub import errors, model_info, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class BarOnATerminal(tqdm):
        def __init__(self, *args: Any, disable: bool | None = None, **options: Any) -> None:
            options["disable"] = disable or None  # None draws it unless stderr is a pipe
            super().__init__(*args, **options)  # type: ignore[no-untyped-call]

    def require(folder: Path, files: list[str], offline: bool) -> None:
        if not (missing := [file for file in files if not (folder / file).exists()]):
            return
        if offline:
            raise errors.LocalEntryNotFoundError(name)
        model_info(name)  # if the hub cannot be asked, the library returns what it has and no error
        raise ModelError(
            f"{name} has no {' or '.join(missing[:3])} on Hugging Face. Use a model with "
            "safetensors and a tokenizer.json, or download a GGUF file and give its path."
        )

    def fetch(offline: bool) -> Path:
        download = partial(
            snapshot_download, name, tqdm_class=BarOnATerminal, local_files_only=offline
        )
        # The small files come first, so that an unsupported model costs no gigabytes.
        folder = Path(download(allow_patterns=_NEEDED + _OPTIONAL))
        require(folder, _NEEDED, offline)
        if not offline:
            vet(folder)
        weights = [path.name for path in weight_files(folder)]
        download(allow_patterns=weights, revision=folder.name)  # the same commit, if main has moved
        require(folder, weights, offline)
        return folder

    with suppress(errors.LocalEntryNotFoundError):
        return fetch(offline=True)
    progress(f"Downloading {name} from Hugging Face")
    return fetch(offline=False)


def _explained(name: str, error: Exception, cache: str) -> str:
    from huggingface_hub import errors

    causes = list(_causes(error))
    for cause in causes:
        match cause:
            case errors.HFValidationError():
                return (
                    f"{name!r} is neither a folder nor a Hugging Face id such as "
                    "HuggingFaceTB/SmolLM2-135M-Instruct."
                )
            case errors.OfflineModeIsEnabled():
                return (
                    f"{name} is not a folder, and is not fully downloaded, and Hugging Face's "
                    f"offline mode is on. Unset HF_HUB_OFFLINE, {_USE_A_FOLDER}."
                )
            case errors.GatedRepoError():
                return (
                    f"{name} is gated on Hugging Face. Accept its terms on its page, and set "
                    "HF_TOKEN to a token of that account."
                )
            case errors.RepositoryNotFoundError():
                return (
                    f"{name} is not a folder, and Hugging Face has no such model or keeps it "
                    "private. Check the name; for a private model, set HF_TOKEN."
                )
            case errors.DisabledRepoError():
                return f"Hugging Face has disabled {name}. Use another model, {_USE_A_FOLDER}."
            case errors.RevisionNotFoundError():
                return (
                    f"{name} has no revision main on Hugging Face. Download the one that you want "
                    "with `hf download --revision`, and give the path of its folder."
                )
            case errors.HfHubHTTPError(response=response):
                said = f"HTTP {response.status_code}: {cause.server_message or 'no reason given'}"
                refused = response.status_code in (401, 403, 404)
                remedy = "Check the name, and HF_TOKEN" if refused else "Try again later"
                return f"Hugging Face did not serve {name} ({said[:300]}). {remedy}."
        # The Xet client's errors have the system's words, and no number.
        if why := next((text for text in map(os.strerror, _UNWRITABLE) if text in str(cause)), ""):
            return (
                f"Cannot save {name} in {cache} ({why}). Make room there, or set HF_HUB_CACHE to "
                "a folder that you can write to."
            )
    cause = causes[1] if isinstance(error, errors.LocalEntryNotFoundError) and causes[1:] else error
    said = str(cause).strip().partition("\n")[0][:300] or type(cause).__name__
    return (
        f"{name} is not a folder, and cannot be downloaded from Hugging Face ({said}). Check the "
        f"network and try again, which keeps each file that arrived whole, {_USE_A_FOLDER}."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
