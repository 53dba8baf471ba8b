"""Measures the peak of a block of code."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref
from dataclasses import dataclass

from vramalloc import _structs
from vramalloc._devices import Device, number_of
from vramalloc._native import call


@dataclass(eq=False)
class Peak:
    """The highest values, in bytes, that a device's gauges had during a `measure_peak` block."""

    requested: int = 0
    allocated: int = 0
    reserved: int = 0
    allocated_before: int = 0

    @property
    def added(self) -> int:
        """How far `allocated` rose above its value at the start."""
        return self.allocated - self.allocated_before


# Reentrant, since a collection may run a finalizer that measures.
_lock = threading.RLock()
_open: defaultdict[int, list[Peak]] = defaultdict(list)


def _take_peaks(device: int) -> _structs.Peaks:
    """Each call starts a new interval, and the one that ends counts for every open block."""
    taken = _structs.Peaks()
    call("vramp_take_peaks", byref(taken), device)
    for peak in _open[device]:
        peak.requested = max(peak.requested, taken.requested)
        peak.allocated = max(peak.allocated, taken.allocated)
        peak.reserved = max(peak.reserved, taken.reserved)
    return taken


@contextmanager
def measure_peak(device: Device | None = None) -> Iterator[Peak]:
    """Gives a `Peak` that is complete when the block ends, however it ends.

    It covers all threads. Blocks may nest and overlap. They change no other peak, and
    `reset_peaks` does not disturb them.
    """
    number = number_of(device)
    with _lock:
        _take_peaks(number)
        now = _take_peaks(number)
        peak = Peak(now.requested, now.allocated, now.reserved, allocated_before=now.allocated)
        _open[number].append(peak)
    try:
        yield peak
    finally:
        with _lock:
            try:
                _take_peaks(number)
            finally:
                _open[number].remove(peak)
