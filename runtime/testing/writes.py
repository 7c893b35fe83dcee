"""Finds the elements that a call writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..ops import scatters
from ..ops.call import Call
from ..ops.frame import Frame
from .oracle import is_computed
from .samples import moved
from .subject import Arguments, Subject


class Writes(Frame):
    """Runs the formula on copies. Its tables have an entry for each written element."""

    def __init__(self, subject: Subject, call: Call, arguments: Arguments) -> None:
        super().__init__(call)
        # The most values that one write sends to it.
        self.times: dict[str, Tensor] = {}
        # How far it may be off, since each addition rounds to its dtype.
        self.errors: dict[str, Tensor] = {}
        if subject.formula and call.path.writes:
            with torch.no_grad():
                subject.formula(self, *moved(arguments).values())

    @property
    def repeat_an_index(self) -> bool:
        return any(bool((times > 1).any()) for times in self.times.values())

    def write(self, *writes: tuple[str, Tensor | None, Tensor]) -> None:
        super().write(*writes)
        for name, tensor, _ in writes:
            if tensor is not None:
                self.times[name] = torch.ones(tensor.shape, dtype=torch.float64)

    def put(
        self,
        name: str,
        tensor: Tensor,
        value: Tensor,
        at: Mapping[str, Tensor],
        over: Sequence[str],
        only_if: Tensor | None = None,
        adds: bool = False,
    ) -> None:
        def summed(terms: Tensor) -> Tensor:
            total = torch.zeros(tensor.shape, dtype=torch.float64)
            target = self._lined_up(total, self.call.dimensions[name])
            terms = self.spread(terms.double(), *over)
            if at:
                indices = {self.dim(axis): index for axis, index in at.items()}
                rows = scatters.Rows(target, terms, indices, self.dims(*over), only_if)
                rows.target.index_put_(rows.at, rows.values, accumulate=True)
            elif only_if is not None:
                target += terms * only_if
            return total

        times = summed(torch.ones(()))
        self.times[name] = times.maximum(self.times.get(name, times))
        if adds and is_computed(tensor.dtype):
            size = (tensor.double().abs() + summed(value.abs())).nan_to_num(0.0, 0.0)
            rounding = times * size * torch.finfo(tensor.dtype).eps / 6
            self.errors[name] = rounding + self.errors.get(name, 0)
        super().put(name, tensor, value, at, over, only_if, adds)
