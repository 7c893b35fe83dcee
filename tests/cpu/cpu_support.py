"""Tensors beside memory that cannot be read, and calls with their gradients."""

import ctypes
import mmap

import torch


def guarded(tensor, at_start=False):
    """A contiguous copy that ends, or else starts, at such a page."""
    page, size = mmap.PAGESIZE, tensor.nbytes
    readable = -(-size // page) * page
    memory = torch.frombuffer(mmap.mmap(-1, readable + 2 * page), dtype=torch.uint8)
    for offset in (0, page + readable):
        address = ctypes.c_void_p(memory.data_ptr() + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    first = page if at_start else page + readable - size
    own = memory[first : first + size].view(tensor.dtype).view(tensor.shape)
    return own.copy_(tensor)


def is_float(value):
    return torch.is_tensor(value) and value.is_floating_point()


def with_gradients(function, arguments):
    """The result, and each floating argument's gradient under small whole weights."""
    own = [a.detach().requires_grad_() if is_float(a) else a for a in arguments]
    result = function(*own)
    if not result.requires_grad:
        return [result]
    weights = (torch.arange(result.numel()) * 7 % 5 - 2).view(result.shape).to(result)
    leaves = list(filter(is_float, own))
    gradients = torch.autograd.grad(result, leaves, weights, materialize_grads=True)
    return [result.detach(), *gradients]


def assert_exact(op, peer, arguments):
    """For small whole numbers, whose sums are exact until the last rounding."""
    wide = [a.double() if is_float(a) else a for a in arguments]
    pairs = zip(with_gradients(op, arguments), with_gradients(peer, wide), strict=True)
    for found, expected in pairs:
        torch.testing.assert_close(found, expected.to(found.dtype), rtol=0, atol=0)
