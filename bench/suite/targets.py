"""The project's targets, each against its figure."""

from collections.abc import Iterator
from dataclasses import dataclass

from suite import figures
from suite.results import Results
from suite.table import number
from suite.traces import RECORDED, REPEATING

_BACKENDS = {"vramalloc": "vmm", "vramalloc-malloc": "malloc", "vramalloc-async": "async"}
_MOST_HOST_BYTES = 128
_MOST_HOST_GROWTH = 2  # bytes per block, over the second half of the long run


@dataclass(frozen=True)
class Target:
    what: str
    goal: str
    figure: str
    met: bool | None  # None if it was not measured


def _at_most(what: str, value: float | None, limit: float, decimals: int = 0) -> Target:
    goal = f"at most {limit:g}" if limit else "0"
    return Target(what, goal, number(value, decimals), None if value is None else value <= limit)


def _at_least(what: str, value: float | None, limit: float) -> Target:
    met = None if value is None else value >= limit
    return Target(what, f"at least {limit:g}", number(value, 1), met)


def _efficiency(results: Results) -> Iterator[Target]:
    for what, allocator, tight, goal in (
        ("Roomy", "vramalloc", False, figures.Spread(99.0, 96.0)),
        ("Tight", "vramalloc", True, figures.Spread(99.5, 98.5)),
        ("Tight, 2 MiB handles", "vramalloc-small", True, figures.Spread(99.8, 99.4)),
        ("Tight, malloc", "vramalloc-malloc", True, figures.Spread(97, 90)),
        ("Tight, async", "vramalloc-async", True, figures.Spread(97, 90)),
        ("Roomy, malloc", "vramalloc-malloc", False, figures.Spread(85, 60)),
        ("Roomy, async", "vramalloc-async", False, figures.Spread(85, 60)),
    ):
        found = figures.efficiency(results.memory_rows(allocator, RECORDED), tight)
        if found is None:
            yield Target(what, str(goal), number(None), None)
        else:
            met = found.median >= goal.median and found.worst >= goal.worst
            yield Target(what, str(goal), f"{found.median:.2f} / {found.worst:.2f}", met)


def _total(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _driver_use(results: Results) -> Iterator[Target]:
    ratio = figures.cost_ratio(results, "vramalloc", "torch-expandable", figures.modelled_ms)
    yield _at_most("Modelled driver time, over PyTorch expandable's", ratio, 1.25, 2)
    for allocator in ("vramalloc-malloc", "vramalloc-async"):
        ratio = figures.cost_ratio(results, allocator, "torch", figures.driver_calls)
        yield _at_most(f"Driver calls, {_BACKENDS[allocator]}, over PyTorch's", ratio, 3, 2)
    waits = figures.host_waits(results.memory_rows("vramalloc", RECORDED))
    yield _at_most("Host waits, tight, median", waits, 0)
    rows = results.memory_rows("vramalloc", lag=None)
    replays = [replay for row in rows for replay in (row.roomy, row.tight) if replay]
    yield _at_most("Device-wide waits, all traces", _total([r.device_waits for r in replays]), 0)
    for allocator, backend in _BACKENDS.items():
        loops = [row.roomy for row in results.memory_rows(allocator) if row.trace in REPEATING]
        late = _total([replay.warm_driver_calls for replay in loops if replay])
        yield _at_most(f"Late driver calls in repeating loops, {backend}", late, 0)
    compared = all(results.memory_rows(name) for name in ("vramalloc", "torch-expandable", "rmm"))
    behind = len({lead.peer.trace for lead in figures.peer_leads(results)}) if compared else None
    yield _at_most("Traces where PyTorch or RMM leads by over a point", behind, 0)


def _speed(results: Results) -> Iterator[Target]:
    for what, ours, peer, goal in (
        ("Speed on traces, registered streams, over PyTorch's", "vramalloc", "torch", 6),
        ("Speed on traces, registered streams, over RMM's", "vramalloc", "rmm", 2),
        ("Speed on traces, plain calls, over PyTorch's", "vramalloc-plain", "torch", 4),
    ):
        yield _at_least(what, figures.trace_speedup(results, ours, peer), goal)
    row = results.speed_row
    ratio = figures.speed_ratio(row("torch", "threads-2-own"), row("vramalloc", "threads-2-own"))
    yield _at_least("Speed of two threads, a stream each, over PyTorch's", ratio, 10)
    ratio = figures.speed_ratio(row("vramalloc", "random-100000"), row("vramalloc", "random-1000"))
    yield _at_most("Cost with 100,000 live blocks, over 1,000", ratio, 2.5, 2)


def _host(results: Results) -> Iterator[Target]:
    row = next((row for row in results.host if row.allocator == "vramalloc"), None)
    most = None if row is None else max(row.filled, row.halfway, row.at_end)
    yield _at_most("Host bytes per live block", most, _MOST_HOST_BYTES)
    growth = None if row is None else row.at_end - row.halfway
    yield _at_most("Their growth in the second half of a long run", growth, _MOST_HOST_GROWTH, 1)


def targets(results: Results) -> list[Target]:
    return [*_efficiency(results), *_driver_use(results), *_speed(results), *_host(results)]
