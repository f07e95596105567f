"""A GGUF file's hyperparameters and tensors, checked against each other and made canonical."""

import numpy as np

from sakshi.adapters.models.families import FAMILIES, FIRST_FAMILIES, describe
from sakshi.adapters.models.folder import unreadable, unsupported
from sakshi.adapters.models.gguf_file import Gguf, TensorInfo
from sakshi.adapters.models.places import Place, places
from sakshi.adapters.models.settings import Settings
from sakshi.pipeline.engine.abi import Array
from sakshi.pipeline.engine.shape import Shape
from sakshi.pipeline.engine.tensor_types import TENSOR_TYPES
from sakshi.pipeline.engine.tensors import Tensor

_FUSED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv.bias": ("attn_q.bias", "attn_k.bias", "attn_v.bias"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}
"""What llama.cpp's converter may fuse in any family."""


class GgufWeights:
    """A file's tensors. Making one checks every tensor's name, type, size and place."""

    def __init__(self, file: Gguf) -> None:
        self._tensors, self._unused = file.tensors, set(file.tensors)
        self._places: dict[Tensor, Place] = {}
        given = file.options.get("general.architecture")
        self._architecture = given.decode(errors="replace") if isinstance(given, bytes) else ""
        try:
            self.shape = self._interpret(file)
        except ValueError as error:
            raise unsupported(file.paths[0], error) from None

    def kind(self, tensor: Tensor) -> str:
        return self._tensors[self._places[tensor].name].kind

    def kinds(self) -> list[str]:
        """The types of the matrices, the embedding's first."""
        return list(dict.fromkeys(self.kind(each) for each in self._places if len(each.size) == 2))

    def read(self, tensor: Tensor) -> Array:
        stored = _read(self._tensors[(place := self._places[tensor]).name], tensor, place)
        if not FAMILIES[self._architecture].interleaved or tensor.role not in ("attn_q", "attn_k"):
            return stored
        # llama.cpp rotates neighbours, where the canonical order pairs a head's two halves.
        pairs = self.shape.layers[0].mixer.size // 2
        rows = np.arange(len(stored)).reshape(-1, pairs, 2).swapaxes(1, 2)
        return stored.view(np.uint8)[rows.reshape(-1)].view(stored.dtype)

    def _interpret(self, file: Gguf) -> Shape:
        if (name := self._architecture) not in FAMILIES:
            raise ValueError(f"its architecture is {name!r}, not one of {', '.join(FAMILIES)}")
        if name not in FIRST_FAMILIES and "prism.hadamard.version" in file.options:
            raise ValueError("it sets prism.hadamard, which the engine does not implement")
        keys = {
            key.partition(".")[2].replace(".", "_"): v.decode() if isinstance(v, bytes) else v
            for key, v in file.options.items()
            if key.startswith(f"{name}.")
        }
        embedding = file.tensors.get("token_embd.weight")
        if embedding is None or len(embedding.size) != 2 or not embedding.size[0]:
            raise ValueError("it has no matrix token_embd.weight")
        settings = Settings(keys, file.tensors, self._divisors)
        shape = describe(name, settings, embedding.size[0], tied=not settings.has("output"))
        fused = {**_FUSED, **FAMILIES[name].fused}
        for tensor, place in places(shape, self._name, fused, file.tensors.__contains__):
            self._check(place)
            self._places[tensor] = place
        for left in sorted(self._unused):
            layer = ".".join(left.split(".")[:2])
            if settings.unused.isdisjoint((left.removesuffix(".weight"), layer)):
                raise ValueError(f"{left} has no place in a {name} model")
        return shape

    def _name(self, role: str, layer: int | None) -> str:
        name = Tensor(FAMILIES[self._architecture].renamed.get(role, role), layer, ()).name
        return name if "." in role or role == "ssm_a" else f"{name}.weight"

    def _divisors(self, name: str, count: int) -> tuple[float, ...]:
        self._check(place := Place(name, tensor := Tensor(name, None, (count,)), 0))
        divisors = _read(stored := self._tensors[name], tensor, place)
        if not (divisors >= 2**-10).all():  # a rotation's turns must fit an integer
            raise unreadable(stored.path, f"{name} holds a NaN, or too small a number")
        return tuple(divisors.tolist())

    def _check(self, place: Place) -> None:
        name, tensor, _ = place
        self._unused.discard(name)
        if (stored := self._tensors.get(name)) is None:
            raise ValueError(f"{name} is missing")
        allowed = TENSOR_TYPES if len(tensor.size) == 2 else ["F32"]
        if stored.kind not in allowed:
            raise ValueError(f"{name} is {stored.kind}, not one of {', '.join(allowed)}")
        # llama.cpp's programs drop a dimension of one.
        if [n for n in stored.size if n != 1] != [n for n in place.size if n != 1]:
            raise ValueError(f"{name} is {stored.size}, but the metadata makes it {place.size}")
        if len(tensor.size) == 2 and tensor.size[1] % TENSOR_TYPES[stored.kind].columns:
            raise ValueError(f"the rows of {name} are not whole blocks of {stored.kind}")
        if (length := _length(tensor, stored.kind)) > stored.room:
            raise unreadable(stored.path, f"{name} is cut short, or overlaps another tensor")
        if stored.room - length > stored.padding:
            raise unreadable(stored.path, f"{name} takes more room than {stored.kind} needs")


def _length(tensor: Tensor, kind: str) -> int:
    return tensor.length(kind) if len(tensor.size) == 2 else 4 * tensor.size[0]


def _read(stored: TensorInfo, tensor: Tensor, place: Place) -> Array:
    """A copy, and not a mapping: the file may change after its bytes are hashed."""
    array = tensor.empty(stored.kind)
    parts = 1 if place.whole == tensor else tensor.stack
    row, apart = array[:1].nbytes, _length(place.whole, stored.kind) // parts
    try:
        with stored.path.open("rb") as file:
            for number, part in enumerate(array.view(np.uint8).reshape(parts, -1)):
                file.seek(stored.start + number * apart + place.start * row)
                if file.readinto(part.data) != part.nbytes:
                    raise unreadable(stored.path, "it is cut short")
    except OSError as error:
        raise unreadable(stored.path, error.strerror) from None
    return array
