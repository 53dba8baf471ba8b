"""Strict readers of the formats, and the program whose files are kept as fixtures.

`python3 formats.py FOLDER` writes a set of those files.
"""

import os
import re
import sys

import rig
from rig import MIB

FILES = {
    "summary.txt": rig.SUMMARY,
    "breakdown.json": rig.BREAKDOWN,
    "stats.json": rig.STATS,
    "metrics.prom": rig.PROMETHEUS,
    "snapshot.json": rig.SNAPSHOT,
    "snapshot.pickle": rig.SNAPSHOT,
    "chrome-trace.json": rig.CHROME_TRACE,
}
PEAK = 150 * MIB

LABEL = r'([a-z_]+)="((?:[^"\\\n]|\\["\\n])*)"'
SAMPLE = re.compile(rf"([a-z_]+)\{{((?:{LABEL},?)+)\}} ([-+.e\d]+)")


def read_metrics(text):
    """Gives {(name, label values...): value}."""
    samples, families = {}, []
    assert text.endswith("\n")
    for line in text.split("\n")[:-1]:
        if typed := re.fullmatch(r"# TYPE (\w+) (gauge|counter)", line):
            assert typed[1] not in families
            assert (typed[2] == "counter") == typed[1].endswith("_total")
            families.append(typed[1])
        elif not line.startswith("# HELP "):
            name, labels, *_, value = SAMPLE.fullmatch(line).groups()
            key = (name, *(re.sub(r"\\(.)", r"\1", text) for _, text in re.findall(LABEL, labels)))
            assert name == families[-1]
            assert key not in samples
            samples[key] = float(value)
    return samples


def rewind(snapshot, device=0):
    """Goes back through the history as pytorch.org/memory_viz does, which needs each block to lie
    in a segment at each step. Gives the live bytes after each entry, last first."""
    ranges, live, totals = [], {}, []
    for segment in [one for one in snapshot["segments"] if one["device"] == device]:
        address = segment["address"]
        for block in segment["blocks"]:
            assert block["address"] == address
            if block["state"] == "active_allocated":
                live[address] = block["requested_size"]
            address += block["size"]
        assert address == segment["address"] + segment["total_size"]
        ranges.append(range(segment["address"], address))
    for entry in reversed(snapshot["device_traces"][device]):
        totals.append(sum(live.values()))
        assert all({"filename", "line", "name"} == set(frame) for frame in entry["frames"])
        if entry["action"] == "alloc":
            assert live.pop(entry["addr"]) == entry["size"]
        elif entry["action"] == "free_completed":
            assert entry["addr"] not in live
            assert any(entry["addr"] in mapped for mapped in ranges)
            live[entry["addr"]] = entry["size"]
        elif entry["action"] == "segment_unmap":
            ranges.append(range(entry["addr"], entry["addr"] + entry["size"]))
    return totals


def write_files():
    def train(gpu):
        gpu.start_context()
        stream = gpu.new_stream()
        gpu.alloc(100 * MIB, tag="weights")
        gpu.alloc(2 * MIB)
        for step in range(1, 4):
            batch = gpu.alloc(16 * step * MIB, tag="batch")
            gpu.call("vram_record_use", batch, stream)
            gpu.free(batch)
            gpu.cu("cuCtxSynchronize")
            gpu.library.vramp_observe_sync(0, rig.NO_STREAM)
        gpu.failure_of(140 * MIB, tag="batch")
        for name, format in FILES.items():
            gpu.dump(name, format)

    # Stacks would hold the paths of the machine that ran this.
    options = "history:100,stacks:off,record_file:recording.csv,failure_file:failure.json"
    rig.run_process(train, "reserve:6MiB,display:10MiB,context_overhead:20MiB", options, RANK="0")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_files()
