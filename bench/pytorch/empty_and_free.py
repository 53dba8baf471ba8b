"""Times torch.empty and its free, from Python, on PyTorch's allocator and on vramalloc.

The two take turns in short rounds, as two processes on one core, so that noise meets both alike.
Exits with 1 unless vramalloc is the faster in every case.
"""

import argparse
import ctypes
import multiprocessing
import os
import random
import statistics
import sys
import time
from multiprocessing.connection import Connection

import torch
import vramalloc.torch

PAIRS = 5000
_chance = random.Random(1)
# The number of tensors kept alive, and the sizes asked for.
CASES = {
    "1 KiB": (1, [1 << 10] * PAIRS),
    "8 MiB": (1, [8 << 20] * PAIRS),
    "1,000 live, 512 B to 4 MiB": (1000, [int(2 ** _chance.uniform(9, 22)) for _ in range(PAIRS)]),
}


def serve(connection: Connection, on_vramalloc: bool, index: int) -> None:
    """Answers each case's name with one round's nanoseconds per pair."""
    if on_vramalloc:
        vramalloc.torch.enable(fallback=False)
    device, empty, byte = torch.device("cuda", index), torch.empty, torch.uint8
    torch.cuda.set_device(device)
    live: list[torch.Tensor | None] = []
    while case := connection.recv():
        count, sizes = CASES[case]
        if len(live) != count:
            live = [None] * count
        slots = random.Random(2).choices(range(count), k=PAIRS)
        start = time.thread_time_ns()
        for slot, size in zip(slots, sizes, strict=True):
            live[slot] = empty(size, dtype=byte, device=device)
        connection.send((time.thread_time_ns() - start) / PAIRS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--device", type=int, default=0)
    options = parser.parse_args()
    rounds = max(options.rounds, 1)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # cores differ in load and clock
    fork, connections = multiprocessing.get_context("fork"), []
    for on_vramalloc in (False, True):
        ours, theirs = fork.Pipe()
        fork.Process(target=serve, args=(theirs, on_vramalloc, options.device), daemon=True).start()
        theirs.close()
        connections.append(ours)

    def one_round(case: str) -> list[float]:
        times = []
        for connection in connections:
            connection.send(case)
            times.append(connection.recv())
        return times

    is_simulated = hasattr(ctypes.CDLL("libcuda.so.1"), "vramsim_reset")
    where = "the simulated GPU" if is_simulated else "a real GPU"
    print(f"torch.empty and its free: PyTorch {torch.__version__} on {where}")
    print(f"{f'Median ns of {rounds} rounds':30}{'PyTorch':>9}{'vramalloc':>11}{'speed-up':>10}")
    speed_ups = []
    for case in CASES:
        timed = [one_round(case) for _ in range(rounds + 2)][2:]  # two fill the cache
        slow, fast = (statistics.median(column) for column in zip(*timed, strict=True))
        speed_ups.append(slow / fast)
        print(f"{case:30}{slow:9.0f}{fast:11.0f}{slow / fast:10.2f}")
    return 0 if min(speed_ups) > 1 else 1


if __name__ == "__main__":
    sys.exit(main())
