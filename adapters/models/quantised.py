"""The cache of quantised weights: one file for each model folder and way of quantising.

The file holds a stamp of its sources, the canonical tensors, and their digest. The digest that is
reported is always computed afresh from the bytes being loaded. The stored one only reveals damage.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from sakshi.adapters.models.cache import cache_folder, contents, fingerprint, reading, writing
from sakshi.adapters.models.config import Checkpoint, checkpoint_type
from sakshi.adapters.models.folder import ProgressCallback, unreadable, weight_files
from sakshi.adapters.models.machine_code import CODE
from sakshi.pipeline import engine
from sakshi.pipeline.engine.abi import Array
from sakshi.pipeline.engine.shape import Shape
from sakshi.pipeline.engine.tensors import Tensor
from sakshi.pipeline.engine.weights import Weights, arrange

_QUANTISER = contents(
    [
        *(Path(__file__).with_name(name) for name in ("safetensors_files.py", "places.py")),
        Path(__file__),
        Path(engine.__file__).with_name("q8.py"),
    ]
)
"""The code that gives the tensors their values. Their order and sizes are under the digest."""


def load_weights(
    folder: Path, checkpoint: Checkpoint, progress: ProgressCallback
) -> tuple[Weights, bytes]:
    path = cache_folder("weights") / f"{fingerprint(_QUANTISER, str(folder.resolve()))}.q8"
    files = [_identity(file) for file in weight_files(folder)]
    stamp, shape = fingerprint(path.name, checkpoint, files).encode(), checkpoint.shape
    with suppress(OSError, EOFError):
        if cached := _read(path, stamp, shape):
            return cached

    from sakshi.adapters.models.safetensors_files import SafetensorsFiles

    read = SafetensorsFiles(folder, checkpoint).read
    progress("Quantising the weights to Q8_0 (once for each model)")
    try:
        return _write(path, stamp, shape, read)
    except OSError as error:
        progress(f"Cannot keep the weights in {path.parent} ({error.strerror}): set SAKSHI_CACHE")
    return arrange(
        CODE, shape, read, checkpoint_type
    )  # only now has the first attempt's memory been freed


def _identity(path: Path) -> tuple[object, ...]:
    try:
        status = path.stat()
    except OSError as error:
        raise unreadable(path, error.strerror) from None
    return path.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read(path: Path, stamp: bytes, shape: Shape) -> tuple[Weights, bytes] | None:
    def read(tensor: Tensor) -> Array:
        stored = tensor.empty(checkpoint_type(tensor))
        if file.readinto(stored.view(np.uint8).data) != stored.nbytes:
            raise EOFError
        return stored

    with reading(path) as file:
        if file.read(len(stamp)) != stamp:
            return None
        weights, digest = arrange(CODE, shape, read, checkpoint_type)
        return (weights, digest) if file.read(len(digest) + 1) == digest else None


def _write(
    path: Path, stamp: bytes, shape: Shape, read: Callable[[Tensor], Array]
) -> tuple[Weights, bytes]:
    def read_and_keep(tensor: Tensor) -> Array:
        stored = read(tensor)
        file.write(stored.view(np.uint8).data)
        return stored

    with writing(path) as file:
        file.write(stamp)
        weights, digest = arrange(CODE, shape, read_and_keep, checkpoint_type)
        file.write(digest)
    return weights, digest
