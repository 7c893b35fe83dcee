"""What each launch did to memory: the measure of a kernel where no GPU is at hand."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

SECTOR_BYTES = 32


@dataclass(frozen=True)
class Traffic:
    """Loads, or stores, of global memory. An atomic counts as one of each."""

    # Summed over threads.
    bytes: int = 0
    # Each counted once a launch: what a perfect cache would move, and the part used.
    sectors: int = 0
    distinct_bytes: int = 0
    # Warp-level accesses, and the sums of the sectors and bytes that each one covers.
    requests: int = 0
    requested_sectors: int = 0
    requested_bytes: int = 0
    # The number of thread-level accesses of each width in bytes.
    widths: dict[int, int] = field(default_factory=dict)

    def __add__(self, other: "Traffic") -> "Traffic":
        ours, theirs = dict(vars(self)), dict(vars(other))
        widths = Counter(ours.pop("widths")) + Counter(theirs.pop("widths"))
        sums = {name: value + theirs[name] for name, value in ours.items()}
        return Traffic(**sums, widths=dict(widths))

    @property
    def coalescing(self) -> float:
        """The share of the requested sectors' bytes that the requests wanted."""
        moved = self.requested_sectors * SECTOR_BYTES
        return self.requested_bytes / moved if moved else 1.0


@dataclass(frozen=True)
class Launch:
    op: str
    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    blocks_run: int
    # Dynamic shared memory, and the __shared__ variables that the kernel touched.
    shared_bytes: int
    shared_requests: int
    # Extra passes that the shared requests need.
    bank_conflicts: int
    # Whether the kernel is from a hand-written source.
    by_hand: bool
    # By argument; those that the launch did not read, or write, are left out.
    reads: dict[str, Traffic] = field(repr=False)
    writes: dict[str, Traffic] = field(repr=False)

    @property
    def read(self) -> Traffic:
        return sum(self.reads.values(), Traffic())

    @property
    def written(self) -> Traffic:
        return sum(self.writes.values(), Traffic())

    @property
    def traffic(self) -> Traffic:
        return self.read + self.written

    @property
    def bytes_read(self) -> int:
        return self.read.bytes

    @property
    def bytes_written(self) -> int:
        return self.written.bytes

    @property
    def sectors(self) -> int:
        return self.traffic.sectors


class Report:
    """What ran inside one `emulate()`. It may be read inside the block or after it."""

    def __init__(self, refresh: Callable[[], None]) -> None:
        self._refresh = refresh
        self._launches: list[Launch] = []
        self._synchronizations = 0
        # After each sparse launch, for each tensor: how far into it the call has gone.
        self._extents: list[dict[str, Any]] = []

    @property
    def launches(self) -> list[Launch]:
        """The launches that ran to their end, in order."""
        self._refresh()
        return list(self._launches)

    @property
    def synchronizations(self) -> int:
        """How often the host waited for the device, which a CUDA graph forbids."""
        self._refresh()
        return self._synchronizations

    def __repr__(self) -> str:
        return f"Report({self.launches}, synchronizations={self.synchronizations})"

    def _record(self, event: dict[str, Any]) -> None:
        if event["event"] == "synchronization":
            self._synchronizations += 1
        elif event["event"] == "extent":
            self._extents.append(event)
        else:
            self._launches.append(_launch(event))


def _launch(event: dict[str, Any]) -> Launch:
    arguments = event["arguments"]
    return Launch(
        op=event["op"],
        kernel=event["kernel"],
        grid=tuple(event["grid"]),
        block=tuple(event["block"]),
        blocks_run=event["blocks_run"],
        shared_bytes=event["shared_bytes"],
        shared_requests=event["shared_requests"],
        bank_conflicts=event["bank_conflicts"],
        by_hand=bool(event["by_hand"]),
        reads=_by_argument((name, read) for name, read, _ in arguments),
        writes=_by_argument((name, written) for name, _, written in arguments),
    )


def _by_argument(records: Iterable[tuple[str, dict[str, Any]]]) -> dict[str, Traffic]:
    totals: dict[str, Traffic] = {}
    for name, record in records:
        if record["bytes"]:
            widths = {1 << log: n for log, n in enumerate(record["widths"]) if n}
            traffic = Traffic(**{**record, "widths": widths})
            totals[name] = totals[name] + traffic if name in totals else traffic
    return totals
