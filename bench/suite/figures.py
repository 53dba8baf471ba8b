"""Summaries over traces. Each is None when the rows it needs were not measured."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from suite.results import MemoryRow, Replay, Results, SpeedRow
from suite.traces import RECORDED


@dataclass(frozen=True)
class Spread:
    median: float
    worst: float

    def __str__(self) -> str:
        return f"{self.median:.1f} / {self.worst:.1f}"


def median_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def efficiency(rows: Sequence[MemoryRow], tight: bool) -> Spread | None:
    """A trace that did not complete counts as 0."""
    values = [row.efficiency(tight) for row in rows]
    if all(value is None for value in values):
        return None
    scores = [value or 0.0 for value in values]
    return Spread(median(scores), min(scores))


def driver_calls(replay: Replay) -> float | None:
    return replay.driver_calls


def modelled_ms(replay: Replay) -> float | None:
    """Only virtual-memory calls are priced, so 0 means that the model does not apply."""
    return replay.modelled_ns / 1e6 if replay.modelled_ns else None


Cost = Callable[[Replay], float | None]


def roomy_median(rows: Sequence[MemoryRow], cost: Cost) -> float | None:
    return median_of(cost(row.roomy) for row in rows if row.roomy)


def host_waits(rows: Sequence[MemoryRow]) -> float | None:
    return median_of(row.tight.host_waits for row in rows if row.tight)


def cost_ratio(results: Results, ours: str, peer: str, cost: Cost, model: str = "") -> float | None:
    """On the recorded traces: the worse of the median ratio and the ratio of the medians."""

    def by_trace(allocator: str) -> dict[str, float]:
        rows = results.memory_rows(allocator, RECORDED, model=model)
        return {row.trace: value for row in rows if row.roomy and (value := cost(row.roomy))}

    above, below = by_trace(ours), by_trace(peer)
    both = above.keys() & below.keys()
    if not both:
        return None
    of_medians = median(above[name] for name in both) / median(below[name] for name in both)
    return max(of_medians, median(above[name] / below[name] for name in both))


def speed_ratio(slow: SpeedRow | None, fast: SpeedRow | None) -> float | None:
    """Times from different runs are not compared."""
    if slow is None or fast is None or slow.run != fast.run or fast.own_ns == 0:
        return None
    return slow.own_ns / fast.own_ns


def trace_speedup(results: Results, ours: str, peer: str) -> float | None:
    rows = results.trace_speeds(ours, RECORDED)
    return median_of(speed_ratio(results.speed_row(peer, row.case), row) for row in rows)


@dataclass(frozen=True)
class Lead:
    peer: MemoryRow
    tight: bool
    theirs: float
    ours: float


def peer_leads(results: Results) -> list[Lead]:
    """Where the best of PyTorch and RMM is more than a point above vramalloc's defaults."""
    by_key = {row.key: row for row in results.memory}
    leads = []
    for row in results.memory_rows("vramalloc", lag=None):
        keys = ((peer, row.trace, row.lag, "") for peer in ("torch", "torch-expandable", "rmm"))
        rivals = [by_key[key] for key in keys if key in by_key]
        for tight in (False, True):
            scores = [(rival.efficiency(tight) or 0.0, rival) for rival in rivals]
            theirs, best = max(scores, key=lambda score: score[0], default=(0.0, row))
            ours = row.efficiency(tight) or 0.0
            if theirs > ours + 1:
                leads.append(Lead(best, tight, theirs, ours))
    return leads
