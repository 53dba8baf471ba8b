"""scale.py [EVENTS]: times the report on a made-up recording, and on one a tenth as long."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import COMMAND, data_in
from samples import BASE, GIB, MIB

LAYERS = 24
TAGS = ["attention", "attention", "norm", "mlp", "mlp", "dropout"]


def write_recording(path, events):
    """A training loop with a leak, and a spike that lasts one event. Returns the peak."""
    chance = random.Random(1)
    count = live = peak = reserved = 0
    with open(path, "w") as out:

        def row(op, address, size, tag=""):
            nonlocal count, live, peak, reserved
            count += 1
            live += size if op == "alloc" else -size
            peak = max(peak, live)
            now = 1_700_000_000_000_000 + 40 * count
            if live > reserved:
                reserved = -(-live // (128 * MIB)) * 128 * MIB
                out.write(f"reserved,,{reserved},,0,{now}\n")
            out.write(f"{op},{BASE + address:#x},{size},0,0,{now},{tag}\n")

        out.write("# vramalloc-trace: 1\n# recorded-by: scale.py\n")
        out.write("op,id,bytes,stream,device,time_us,tag\n")
        for i in range(4 * LAYERS):
            row("alloc", i * 32 * MIB, 32 * MIB, "optimizer" if i >= 2 * LAYERS else "weights")
        step = 0
        has_spiked = False
        while count < events:
            step += 1
            count += 1
            out.write("step,,,,0\n")
            tokens = chance.randrange(512, 2048, 64)
            blocks, address = [], 64 * GIB
            for i, tag in enumerate(TAGS * LAYERS):
                blocks.append((address, tokens * 4096 * (1 + i % 4), tag))
                address += blocks[-1][1]
                row("alloc", *blocks[-1])
            row("alloc", 32 * GIB + step * 16384, 16384, "losses kept for logging")
            if count > 0.61 * events and not has_spiked:
                has_spiked = True
                row("alloc", address, 4 * GIB, "evaluation logits")
                row("free", address, 4 * GIB)
            for address, size, _ in reversed(blocks):
                row("free", address, size)
    return peak


def measure(folder, events):
    trace, page = folder / "trace.csv", folder / "page.html"
    peak = write_recording(trace, events)
    start = time.monotonic()
    child = subprocess.Popen([COMMAND, "report", trace, "--html", page], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.monotonic() - start
    drawn = max(data_in(page)["drawings"][0]["timeline"]["requested"])
    print(
        f"{events:,} events: {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
        f"{usage.ru_maxrss / 1024:.0f} MiB resident, a page of {page.stat().st_size / 1e6:.1f} MB"
    )
    is_small = usage.ru_maxrss * 1024 < 2 * GIB and page.stat().st_size < 10e6
    return status == 0 and drawn == peak and seconds < 30 and is_small


if __name__ == "__main__":
    most = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000
    with tempfile.TemporaryDirectory() as scratch:
        results = [measure(Path(scratch), events) for events in (most // 10, most)]
    sys.exit(0 if all(results) else "missed: 30 s, 2 GiB, a page of 10 MB, or the peak on it")
