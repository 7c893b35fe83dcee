"""What generated ops run on: the JIT build, the host, the kernels' headers, the emulator."""

from runtime.emulator import KernelFault, emulate

__all__ = ["KernelFault", "emulate", "empty_cache"]


def empty_cache() -> None:
    """Gives the freed CPU results that are kept for reuse back to the system."""
    from runtime.loader import recycling_hosts

    for host in recycling_hosts():
        host.opmill_empty_cache()
