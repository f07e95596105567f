"""Where each of a model's tensors lies in a file that fuses some of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from sakshi.pipeline.engine.shape import Attention, Shape
from sakshi.pipeline.engine.tensors import Tensor, projections, tensors


class Place(NamedTuple):
    """Each part of the tensor's stack is some rows, from `start`, of a part of the stored one."""

    name: str
    whole: Tensor
    start: int

    @property
    def size(self) -> tuple[int, ...]:
        rows, *columns = self.whole.size
        return (*[self.whole.stack][: self.whole.stack > 1], rows // self.whole.stack, *columns)


def places(
    shape: Shape,
    name_of: Callable[[str, int | None], str],
    fused: Mapping[str, tuple[str, ...]],
    exists: Callable[[str], bool],
) -> Iterator[tuple[Tensor, Place]]:
    """In canonical order. `fused` has the roles that each fused tensor holds, if it exists."""
    stored = (tensor for tensor in tensors(shape) if not tensor.computed)
    for layer, group in groupby(stored, lambda tensor: tensor.layer):
        roles = {tensor.role: tensor for tensor in group}
        found = {role: Place(name_of(role, layer), tensor, 0) for role, tensor in roles.items()}
        sizes = _unused_rows(shape, layer) | {role: each.size[0] for role, each in roles.items()}
        for role, parts in fused.items():
            if sizes.keys() >= set(parts) and exists(name := name_of(role, layer)):
                first, rows = roles[parts[0]], [sizes[part] for part in parts]
                whole = first._replace(role=role, size=(sum(rows), *first.size[1:]))
                for number, part in enumerate(parts):
                    found[part] = Place(name, whole, sum(rows[:number]) // first.stack)
        yield from ((tensor, found[role]) for role, tensor in roles.items())


def _unused_rows(shape: Shape, layer: int | None) -> dict[str, int]:
    """A layer that takes another's keys and values may still have its own in a fused tensor."""
    mixer = None if layer is None else shape.layers[layer].mixer
    return projections(replace(mixer, source=None)) if isinstance(mixer, Attention) else {}
