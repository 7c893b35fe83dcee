"""The frame of the formulas in a generated `_gradients.py`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from .call import Call
from .frame import Frame, shaped
from .indexing import with_rank
from .sizes import DOTS
from .symbolic import surely


class GradientFrame(Frame):
    """Gradients compute on `any` tensors too."""

    def __init__(
        self, call: Call, wanted: Sequence[str], grads: Sequence[Tensor | None]
    ) -> None:
        for type, grad in zip(call.path.results, grads):
            if grad is not None and type.axes and type.axes[0] in call.op.selected:
                call.extents[type.axes[0]] = (grad.shape[0],)
        super().__init__(call)
        moved = [name for name, type in self._types.items() if type.dtype == "any"]
        if any([call.dtypes.get(name) == torch.float64 for name in moved]):
            self.dtype = torch.float64
        self._wanted = wanted

    def wants(self, name: str) -> bool:
        return name in self._wanted

    def settle(self, names: Collection[str]) -> None:
        """These gradients are known, so the formulas leave them out."""
        self._wanted = [name for name in self._wanted if name not in names]

    def _widened(self, tensor: Tensor, kind: str) -> Tensor:
        return super()._widened(tensor, "")

    def load_result(self, place: int, tensor: Tensor | None) -> Tensor:
        """A result, or its gradient."""
        if tensor is None:
            return self.tensor(0.0)
        dimensions = self.call.results[place].dimensions
        return self._lined_up(self._widened(tensor, ""), dimensions)

    def take(self, grad: Tensor | None, mask: Tensor, *order: str) -> Tensor:
        if grad is None:
            return self.spread(self.tensor(0.0), *order)
        places, grad = self.call.places(order), self._widened(grad, "")
        sizes = [self.call.extent(place) for place in places]
        mask = shaped(self._in_order(mask, places), sizes)
        whole = grad.new_zeros(sizes).masked_scatter(mask, grad)
        return self._lined_up(whole, [(place,) for place in places])

    def gradient(self, name: str, value: Tensor) -> Tensor:
        call = self.call
        axes = dict(call.path.narrowed).get(name, self._types[name].axes)
        value = with_rank(self.spread(value, *axes), len(self._dim))
        own = dict(zip([d[0] for d in call.dimensions[name]], call.shapes[name]))
        dots = call.places(call.op.parts) if DOTS in self._types[name].axes else []
        loose = [(i.axes[0], 0) for i in self._types[name].pattern if i.broadcasts]
        summed = [
            self._dim[place] for place in dots + loose if surely(own.get(place, 1) == 1)
        ]
        if summed:
            value = value.sum(summed, keepdim=True)
        dims = [self._dim[place] for d in call.dimensions[name] for place in d]
        value = value.movedim(dims, sorted(dims))
        return value.reshape(call.shapes[name]).to(call.dtypes[name])
