"""A model's hyperparameters under GGUF's names. One that matters and is never read is refused."""

from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

import msgspec

from sakshi.adapters.models.gguf_keys import is_harmless
from sakshi.pipeline.engine.rope import Rope

_LARGEST = 2**24
Dimension = Annotated[int, msgspec.Meta(ge=1, le=_LARGEST)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**32)]
LayerCount = Annotated[int, msgspec.Meta(ge=1, le=2**13)]
Factor = Annotated[float, msgspec.Meta(ge=1, le=1e30)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e30)]

_REQUIRED: Any = object()


class Settings:
    """The keys have an underscore for each dot.

    `divisors` reads a vector of so many numbers, and `tensors` holds the names of a file's tensors.
    A checkpoint gives its `rope` ready made.
    """

    def __init__(
        self,
        keys: Mapping[str, Any],
        tensors: Container[str] = (),
        divisors: Callable[[str, int], tuple[float, ...]] = lambda name, count: (),
        rope: Rope | None = None,
    ) -> None:
        self._keys, self._unread = keys, set(keys)
        self._tensors, self._divisors, self._rope = tensors, divisors, rope
        self.unused: set[str] = set()
        """Tensors and whole layers that the file may hold, and that have no part in the logits."""
        self.layers: int = self.get("block_count", LayerCount)
        self.width, self.context = self.size("embedding_length"), self.size("context_length")
        self.heads = self.size("attention_head_count")
        self.head_size = self.size("attention_key_length", self.width // self.heads)
        self.only("attention_value_length", self.head_size)
        self.original_context = self.count("rope_scaling_original_context_length") or self.context
        if (rope := self.rope(0)).scaling == "yarn":  # it is often added to a file that is finished
            self.context = max(self.context, min(int(rope.context * rope.factor), _LARGEST))

    def get(self, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
        self._unread.discard(key)
        if key not in self._keys:
            if default is _REQUIRED:
                raise ValueError(f"it does not give {key}")
            return default
        try:
            return msgspec.convert(self._keys[key], kind)
        except msgspec.ValidationError as error:
            raise ValueError(f"its {key} is not valid: {error}") from None

    def size(self, key: str, default: Any = _REQUIRED) -> int:
        return int(self.get(key, Dimension, default))

    def count(self, key: str) -> int:
        """A number of things that a model may lack."""
        return int(self.get(key, Count, 0))

    def each(self, key: str, kind: Any, default: Any = _REQUIRED) -> list[Any]:
        """A value for each layer, which the file may give once for all."""
        found = self.get(key, kind | list[kind], default)
        if isinstance(found, list) and len(found) != self.layers:
            raise ValueError(f"its {key} does not have one entry for each of {self.layers} layers")
        return found if isinstance(found, list) else [found] * self.layers

    def flags(self, key: str) -> list[bool]:
        """A list with a flag for each layer."""
        self.get(key, list[Any])
        return [bool(flag) for flag in self.each(key, bool | Literal[0, 1])]

    def pattern(self, key: str, period: int) -> list[bool]:
        """A flag for each layer. By default it is false in the last of each `period`."""
        if isinstance(self._keys.get(key), list | tuple):
            return self.flags(key)
        period = self.size(key, period)
        return [(layer + 1) % period != 0 for layer in range(self.layers)]

    def only(self, key: str, value: object) -> None:
        if (found := self.get(key, Any, value)) != value:
            raise ValueError(f"its {key} is {found!r}, and only {value!r} is supported")

    def has(self, tensor: str) -> bool:
        return bool(tensor) and f"{tensor}.weight" in self._tensors

    def rope(self, size: int, divisors: str = "") -> Rope:
        """The rotary positions, with the frequencies divided by that tensor if the file has it."""
        if self._rope:
            return replace(self._rope, size=size)
        scaling = self.get("rope_scaling_type", Literal["none", "linear", "yarn"], "linear")
        factor = self.get("rope_scaling_factor", Factor, self.get("rope_scale_linear", Factor, 1.0))
        rope = Rope(
            size,
            self.get("rope_freq_base", Factor, 10000.0),
            1.0 if scaling == "none" else factor,
            divisors=self._divisors(f"{divisors}.weight", size // 2) if self.has(divisors) else (),
            magnitude=self.get("rope_scaling_attn_factor", Positive, 1.0),
        )
        if scaling != "yarn":
            return rope
        return replace(
            rope,
            scaling="yarn",
            context=self.original_context,
            low=self.get("rope_scaling_yarn_beta_slow", Positive, 1.0),
            high=self.get("rope_scaling_yarn_beta_fast", Positive, 32.0),
            truncate=self.get("rope_scaling_yarn_truncate", bool, True),
        )

    def refuse_unread(self) -> None:
        for key in sorted(self._unread):
            if not is_harmless(key, self._keys[key]):
                raise ValueError(f"it sets {key}, which the engine does not implement")
