"""The functions of the oracle: torch's own, and those of the manual that take axes."""

import math
from functools import partial
from itertools import accumulate

import torch
import torch.nn.functional as F
from oracle_axes import Axis, Source, axes_of, having


def widened(tensor):
    """In the dtype that the op computes in, which the oracle makes torch's default."""
    if tensor.is_floating_point():
        return tensor.to(torch.get_default_dtype())
    return tensor if tensor.dtype == torch.bool else tensor.long()


def _tensor(value, floats=None):
    if isinstance(value, (int, float)):
        return torch.tensor(value, dtype=floats if isinstance(value, float) else None)
    return value


def _pointwise(name, *args, **options):
    """Torch's function. It also takes numbers where torch wants tensors."""
    function = next(
        getattr(module, name)
        for module in (F, torch, torch.special)
        if hasattr(module, name)
    )
    if not any(map(torch.is_tensor, [*args, *options.values()])):
        return _pointwise(
            name, _tensor(args[0], torch.float64), *args[1:], **options
        ).item()
    try:
        return function(*args, **options)
    except TypeError:
        return function(*map(_tensor, args), **options)


def _extreme(function, empty, x):
    """The gradient goes to the first extreme."""
    if x.shape[-1] == 0 and x.is_floating_point():
        return x.sum(-1) + empty
    return function(x, -1).values


def _floating(x):
    return x.to(torch.get_default_dtype())


def _norm(x, p=2):
    return torch.linalg.vector_norm(_floating(x), p if x.shape[-1] else 2, -1)


def _counted(x):
    return x.long() if x.dtype == torch.bool else x


# Each works on the last dimension.
_REDUCTIONS = {
    "sum": lambda x: x.sum(-1),
    "prod": lambda x: x.prod(-1),
    "mean": lambda x: _floating(x).mean(-1),
    "var": lambda x, correction=1: _floating(x).var(-1, correction=correction),
    "std": lambda x, correction=1: _floating(x).std(-1, correction=correction),
    "norm": _norm,
    "amax": partial(_extreme, torch.max, -math.inf),
    "amin": partial(_extreme, torch.min, math.inf),
    "argmax": lambda x: _counted(x).argmax(-1),
    "argmin": lambda x: _counted(x).argmin(-1),
    "logsumexp": lambda x: x.logsumexp(-1),
    "any": lambda x: x.any(-1),
    "all": lambda x: x.all(-1),
}


def _cumsum(x, reverse=False, exclusive=False):
    x = _counted(x).flip(-1) if reverse else _counted(x)
    sums = F.pad(x, (1, 0)).cumsum(-1)
    sums = sums[..., :-1] if exclusive else sums[..., 1:]
    return sums.flip(-1) if reverse else sums


def _stepped(step, first, x, reverse=False, exclusive=False):
    """One element at a time. `first` is the result over none."""
    x = _counted(x).flip(-1) if reverse else _counted(x)
    if math.isinf(first) and not x.is_floating_point():
        first = -(2**63) if first < 0 else 2**63 - 1
    # A sum of nothing, so that an empty result is still a function of `x`.
    start = x[..., :0].sum(-1) + first
    found = torch.stack([start, *accumulate(x.unbind(-1), step)], -1)
    found = found[..., :-1] if exclusive else found[..., 1:]
    return found.flip(-1) if reverse else found


def _later_extreme(beats, before, x):
    """The gradient goes to the last of equal extremes."""
    return torch.where(beats(x, before) | x.isnan(), x, before)


def _logcumsumexp(x, **options):
    return _stepped(torch.logaddexp, -math.inf, _floating(x), **options)


def _order(row, descending):
    """Python's sort is stable in both directions. NaN is the largest value."""
    keys = [(x != x, x if x == x else 0) for x in row]
    return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)


_KEEPING = {
    "softmax": lambda x: _floating(x).softmax(-1),
    "log_softmax": lambda x: _floating(x).log_softmax(-1),
    "cumsum": _cumsum,
    "cumprod": partial(_stepped, torch.mul, 1),
    "cummax": partial(_stepped, partial(_later_extreme, torch.ge), -math.inf),
    "cummin": partial(_stepped, partial(_later_extreme, torch.le), math.inf),
    "logcumsumexp": _logcumsumexp,
}


def _dots(x):
    return {axis for axis in axes_of(x) if axis == "..." or isinstance(axis, int)}


class _AxisFunctions:
    def __init__(self, axes):
        self._axes = axes

    def _picked(self, x, picks):
        """The axes of `x` that a reduction takes away."""
        axes, gone = axes_of(x), set()
        # In torch, a 0-d tensor has the dimensions 0 and -1.
        own = self._axes.dims(axes) or [None]
        for pick in picks:
            if isinstance(pick, Axis):
                gone.add(pick.name)
            elif pick is ...:
                gone |= _dots(x)
            elif pick is not None:
                gone |= {
                    own[dim] for dim in ([pick] if isinstance(pick, int) else pick)
                }
        return gone or {axis for axis in axes if not isinstance(axis, Source)}

    def _reduce(self, name, x, *picks, keepdim=False, **options):
        x = self._axes.padded(x)
        gone = self._picked(x, picks)
        dims = self._axes.dims(gone, among=axes_of(x))
        last = list(range(-len(dims), 0))
        moved = x.movedim(dims, last)
        kept = moved.shape[: x.dim() - len(dims)]
        rows = moved.reshape(*kept, math.prod(x.shape[dim] for dim in dims))
        if name in _KEEPING:
            found = _KEEPING[name](rows, **options).reshape(moved.shape)
            return having(found.movedim(last, dims), axes_of(x))
        found = _REDUCTIONS[name](rows, **options).reshape([*kept, *[1] * len(dims)])
        return having(
            found.movedim(last, dims), axes_of(x) - (set() if keepdim else gone)
        )

    def recurrence(self, a, b, along, initial=0, reverse=False):
        axes = axes_of(a) | axes_of(b) | axes_of(initial)
        both = self._axes.padded(_floating(_tensor(a) + _tensor(b)))
        (dim,) = self._axes.dims(self._picked(both, [along]), among=axes_of(both))
        a, b, state = (_floating(_tensor(x)) for x in (a, b, initial))
        a, b, _ = torch.broadcast_tensors(a, b, both + state)
        steps = list(zip(a.split(1, dim), b.split(1, dim)))
        states = []
        for factor, term in reversed(steps) if reverse else steps:
            state = factor * state + term
            states.append(state)
        return having(torch.cat(states[::-1] if reverse else states, dim), axes)

    def sort(self, x, axis, descending=False):
        return self.topk(x, axis, axis, descending)

    def topk(self, x, axis, into, largest=True):
        (dim,), (other,) = axis.dims, into.dims
        axes = axes_of(x) - {axis.name} | {into.name}
        x = self._axes.padded(x).movedim(dim, -1)
        rows = x.reshape(math.prod(x.shape[:-1]), int(axis)).tolist()
        order = torch.tensor([_order(row, largest) for row in rows], dtype=torch.int64)
        order = order.view(x.shape)[..., :into]
        return [
            having(found.movedim(-1, dim).transpose(dim, other), axes)
            for found in (x.gather(-1, order), order)
        ]

    def searchsorted(self, ordered, axis, x, right=False):
        """Counts the elements that `x` goes after."""
        axes = axes_of(ordered) - {axis.name} | axes_of(x)
        (dim,), x = axis.dims, _tensor(x).unsqueeze(-1)
        ordered = self._axes.padded(ordered).unsqueeze(-1).transpose(dim - 1, -1)
        stops = ordered > x if right else ordered >= x
        return having((~stops).sum(-1), axes)

    def size(self, *axes):
        return math.prod(axes)

    def arange(self, axis):
        if axis is ...:
            dots, rank = self._axes.all_dots(), self._axes.rank
            places = torch.arange(dots.numel()).view(*dots, *[1] * rank)
            return having(places, {"...", *range(-places.dim(), -rank)})
        shape = [int(axis), *[1] * (-1 - axis.dims[0])]
        return having(torch.arange(axis).view(shape), {axis.name})

    def gather(self, x, axis, index, fill=None):
        index, (dim,) = _tensor(index), axis.dims
        axes = axes_of(x) - {axis.name} | axes_of(index)
        x, index = self._axes.padded(x), self._axes.padded(index)
        shape = torch.broadcast_shapes(x.sum(dim, True).shape, index.shape)
        x = x.expand(*shape[:dim], int(axis), *shape[dim:][1:])
        index = index.expand(shape)
        inside = (index >= 0) & (index < axis)
        if fill is None and not inside.all():
            raise IndexError("an index is out of range")
        # An index that is out of range reads a zero after the last position.
        found = F.pad(x, [0, 0] * (-1 - dim) + [0, 1])
        found = found.gather(dim, index.where(inside, int(axis)))
        return having(found if fill is None else found.where(inside, fill), axes)

    def scatter_sum(self, x, axis, index):
        x, (dim,) = self._axes.padded(_counted(_tensor(x))), axis.dims
        index = _tensor(index)
        if ((index < 0) | (index >= axis)).any():
            raise IndexError("an index is out of range")
        gone = {each for each in axes_of(index) if not isinstance(each, Source)}
        if "..." in gone:
            gone |= _dots(x)
        terms = torch.broadcast_tensors(x, index)[0]
        dims = self._axes.dims(gone)
        parts = [terms.where(index == place, 0) for place in range(max(axis, 1))]
        parts = [part.sum(dims, True) if dims else part for part in parts]
        found = torch.cat(parts, dim).narrow(dim, 0, int(axis))
        return having(found, (axes_of(x) | axes_of(index)) - gone | {axis.name})

    def unbind(self, x, axis):
        parts = x.split(1, axis.dims[0])
        return [having(part, axes_of(x) - {axis.name}) for part in parts]

    def stack(self, parts, axis):
        axes = {axis.name}.union(*map(axes_of, parts))
        parts = [self._axes.padded(_tensor(part)) for part in parts]
        return having(torch.cat(torch.broadcast_tensors(*parts), axis.dims[0]), axes)


def stored(x, dtype):
    """As `x.to(dtype)`, but integers and float8 saturate."""
    if not x.is_floating_point() or dtype == torch.bool:
        return x.to(dtype)
    if dtype.is_floating_point:
        most = torch.finfo(dtype).max
        return (x.clamp(-most, most) if dtype.itemsize == 1 else x).to(dtype)
    limits = torch.iinfo(dtype)
    whole = x.long().where(x > limits.min, limits.min).where(x < limits.max, limits.max)
    return whole.where(x == x, 0).to(dtype)


def _cast(x, dtype):
    x = _tensor(x)
    found = widened(stored(x.detach(), dtype))
    if x.requires_grad and found.is_floating_point():
        # Gradients are rounded once, at the end.
        found = found + (x - x.detach()).nan_to_num(0)
    found = having(found, axes_of(x))
    found.cast_to = dtype
    return found


_OTHERS = {
    "cast": _cast,
    "default": lambda x, value: value if x is None else x,
    "detach": lambda x: x.detach() if torch.is_tensor(x) else x,
}


def functions(axes):
    """Finds the function of a name."""
    with_axes = _AxisFunctions(axes)

    def find(name):
        if name in _REDUCTIONS or name in _KEEPING:
            return partial(with_axes._reduce, name)
        found = getattr(with_axes, name, None) or _OTHERS.get(name)
        return found or partial(_pointwise, name)

    return find
