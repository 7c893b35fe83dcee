"""What goes wrong in a kernel, as Python exceptions."""

from typing import Any

from runtime.emulator.library import CORE
from runtime.emulator.locations import line_of

Index3 = tuple[int, int, int]


class _DeviceError(RuntimeError):
    """Attributes that do not apply to an error are None."""

    kind: str | None = None
    op: str | None = None
    kernel: str | None = None
    block: Index3 | None = None
    thread: Index3 | None = None
    argument: str | None = None
    # From the argument's first element: in elements, or in bytes for shared memory.
    offset: int | None = None
    byte_offset: int | None = None
    # In a hand-written source.
    file: str | None = None
    line: int | None = None


class KernelFault(_DeviceError):
    """A kernel broke a rule of CUDA: a bug in the kernel, whatever its input was."""


class DeviceAssertion(_DeviceError, IndexError):
    """A kernel refused its input, as it would on a GPU: an index is out of range."""


class LauncherError(RuntimeError):
    """A hand-written CUDA function threw, as it does when a TORCH_CHECK fails."""

    def __init__(self, op: str, reason: str) -> None:
        super().__init__(op, reason)
        self.op, self.reason = op, reason

    def __str__(self) -> str:
        return f"{self.op}: {self.reason}"


def raise_pending() -> None:
    """Raises the fault of this thread's latest emulated op call, if it had one."""
    if record := CORE.take_fault():
        raise error_of(record)


def error_of(record: dict[str, Any]) -> KernelFault | DeviceAssertion:
    """From a fault as the core describes it."""
    detail, site = record.pop("detail"), record.pop("site", None)
    line = line_of(record.pop("code", None), site, record.get("kernel"))
    if (
        site
        and record["kind"] in ("race", "uninitialized")
        and "shared memory" in detail
    ):
        detail += "; is a __syncthreads() missing?"
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
    error_type = DeviceAssertion if fields["kind"] == "assertion" else KernelFault
    message = _message(detail, fields)
    if line:
        message = f"{line}: {message}\n    {line.text}"
        fields |= {"file": line.file, "line": line.number}
    error = error_type(message)
    vars(error).update(fields)
    return error


def _message(detail: str, fields: dict[str, Any]) -> str:
    if fields["kind"] != "assertion":
        detail = f"{fields['kind'].replace('_', ' ')}: {detail}"
    if fields["op"] and not detail.startswith(f"{fields['op']}: "):
        detail = f"{fields['op']}: {detail}"
    keys = ("kernel", "block", "thread", "argument", "offset")
    where = ", ".join(f"{key} {fields[key]}" for key in keys if key in fields)
    return f"{detail} [{where}]" if where else detail
