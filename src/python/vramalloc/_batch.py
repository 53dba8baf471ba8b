"""The largest batch that fits, and how to split one over unequal devices."""

import gc
import heapq
import operator
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import overload

from vramalloc import _driver
from vramalloc._batch_search import Fit, largest_that_fits
from vramalloc._control import trim
from vramalloc._devices import Device, number_of
from vramalloc._errors import OutOfMemoryError
from vramalloc._peak import measure_peak
from vramalloc._statistics import stats

_TIMED_STEPS = 3
_SHORTAGE = re.compile(r"out[ _]of[ _]memory|_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation", re.I)


@dataclass(frozen=True)
class BatchPlan:
    """For each device's number, its largest batch and its samples per second at that batch."""

    maxima: Mapping[int, int]
    speeds: Mapping[int, float]
    multiple_of: int = 1

    def split(self, global_batch: int) -> dict[int, int]:
        """Shares within the maxima that add up to `global_batch`, and finish soonest."""
        unit = self.multiple_of
        if _at_least_one(global_batch, "global_batch") % unit != 0:
            raise ValueError(f"global_batch is {global_batch}, which is no multiple of {unit}")
        if global_batch > sum(self.maxima.values()):
            raise ValueError(
                f"global_batch is {global_batch}, but the devices hold only "
                f"{sum(self.maxima.values())} together: accumulate gradients over several steps"
            )
        shares = dict.fromkeys(self.maxima, 0)
        # When each device would finish, if it took one more unit.
        finishes = [(unit / self.speeds[one], one) for one in shares if self.maxima[one] >= unit]
        heapq.heapify(finishes)
        for _ in range(global_batch // unit):
            device = heapq.heappop(finishes)[1]
            shares[device] += unit
            if shares[device] + unit <= self.maxima[device]:
                heapq.heappush(finishes, ((shares[device] + unit) / self.speeds[device], device))
        return shares


def _at_least_one(count: int, name: str) -> int:
    if operator.index(count) < 1:
        raise ValueError(f"{name} is {count}, but must be at least 1")
    return operator.index(count)


def _is_shortage(error: BaseException | None) -> bool:
    """By names and words, since each framework has its own exceptions and none may be imported."""
    for _ in range(16):  # a chain of causes can be a loop
        if error is None:
            break
        if any(kind.__name__ == "OutOfMemoryError" for kind in type(error).__mro__):
            return True
        if not isinstance(error, MemoryError) and _SHORTAGE.search(str(error)):
            return True
        error = error.__cause__
    return False


class _Trials:
    """Runs the step on one device."""

    def __init__(
        self, step: Callable[[int], object], device: int, clean_up: Callable[[], object] | None
    ) -> None:
        self._step, self._device, self._clean_up = step, device, clean_up
        self.failure = ""
        self.seconds = 0.0

    def _run(self, batch: int) -> bool:
        before = stats(self._device)
        started = time.perf_counter()
        try:
            self._step(batch)
        except Exception as error:
            # CuPy's C hook raises a plain MemoryError, as a lack of host memory does.
            is_ours = stats(self._device).failures > before.failures
            if not (_is_shortage(error) or (isinstance(error, MemoryError) and is_ours)):
                raise
            # Only the text: the exception's frames hold the step's tensors.
            self.failure = str(error)
            return False
        _driver.synchronize(self._device)
        self.seconds = time.perf_counter() - started
        if stats(self._device).spills > before.spills:
            self.failure = "it fitted only by spilling to host memory"
            return False
        return True

    def _recover(self) -> None:
        gc.collect()
        torch = sys.modules.get("torch")
        if torch is not None and torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        trim(self._device)

    def attempt(self, batch: int) -> tuple[int, int] | None:
        """If it fits, the bytes used and the bytes to spare at its peak."""
        with measure_peak(self._device) as peak:
            has_fitted = self._run(batch)
        if self._clean_up is not None:
            self._clean_up()
        if not has_fitted:
            self._recover()
            return None
        now = stats(self._device)
        return peak.allocated, max(0, now.allocated.current + now.largest_block - peak.allocated)

    def largest(self, start: int, limit: int, unit: int) -> int:
        successes = 0

        def attempt(units: int) -> Fit | None:
            nonlocal successes
            found = self.attempt(units * unit)
            successes += found is not None
            return None if found is None else Fit(units, *found)

        units = largest_that_fits(attempt, start // unit, limit // unit)
        # The first step to finish often makes lasting state, such as an optimizer's, at its end.
        if successes == 1 and self.attempt(units * unit) is None:
            units = largest_that_fits(attempt, units // 2, units - 1)
        return units * unit

    def speed(self, batch: int) -> float:
        times = []
        for _ in range(_TIMED_STEPS):
            if self.attempt(batch) is None:
                raise OutOfMemoryError(
                    f"a batch of {batch} fitted on device {self._device} once, but not again: "
                    f"{self.failure}"
                )
            times.append(self.seconds)
        return batch / min(times)


@overload
def find_max_batch(
    step: Callable[[int], object],
    device: Device | None = None,
    *,
    start: int = ...,
    limit: int = ...,
    multiple_of: int = ...,
    clean_up: Callable[[], object] | None = ...,
) -> int: ...


@overload
def find_max_batch(
    step: Callable[[int, int], object],
    *,
    devices: Iterable[Device],
    start: int = ...,
    limit: int = ...,
    multiple_of: int = ...,
    clean_up: Callable[[], object] | None = ...,
) -> BatchPlan: ...


def find_max_batch(
    step: Callable[..., object],
    device: Device | None = None,
    *,
    devices: Iterable[Device] | None = None,
    start: int = 1,
    limit: int = 1 << 24,
    multiple_of: int = 1,
    clean_up: Callable[[], object] | None = None,
) -> int | BatchPlan:
    """The largest batch, up to `limit`, for which `step(batch)` does not run out of memory.

    `clean_up()` runs after each try, to drop what a step leaves behind, such as gradients. Any
    other exception than a lack of device memory ends the search. If no batch fits, it raises
    OutOfMemoryError.

    With `devices`, it calls `step(batch, device)` for each one's number and returns a `BatchPlan`.
    """
    start, limit = _at_least_one(start, "start"), _at_least_one(limit, "limit")
    unit = _at_least_one(multiple_of, "multiple_of")
    if limit < unit:
        raise ValueError(f"limit is {limit}, which leaves no multiple of {unit}")
    if devices is None:
        numbers = [number_of(device)]
        trials = [_Trials(step, numbers[0], clean_up)]
    else:
        numbers = [number_of(one) for one in devices]
        if device is not None or not numbers or len(set(numbers)) != len(numbers):
            raise ValueError("give either `device`, or `devices` with each device once")
        trials = [_Trials(_on_device(step, number), number, clean_up) for number in numbers]

    maxima, speeds = {}, {}
    for number, one in zip(numbers, trials, strict=True):
        maxima[number] = one.largest(start, limit, unit)
        if devices is not None:
            speeds[number] = one.speed(maxima[number]) if maxima[number] else 0.0
    if not any(maxima.values()):
        raise OutOfMemoryError(f"not even a batch of {unit} fits: {trials[0].failure}")
    return maxima[numbers[0]] if devices is None else BatchPlan(maxima, speeds, unit)


def _on_device(step: Callable[[int, int], object], device: int) -> Callable[[int], object]:
    return lambda batch: step(batch, device)
