import json
import os
import pickle
import pickletools
import random
import unittest
from ctypes import byref, c_double, c_uint64
from pathlib import Path

from formats import FILES, PEAK, read_metrics, rewind, write_files
from rig import (
    BACKENDS,
    CHROME_TRACE,
    MIB,
    PROMETHEUS,
    SNAPSHOT,
    STATS,
    SUMMARY,
    InScratchFolder,
    on_gpu,
    read_json,
    sized_struct,
)

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures/dumps"
GAUGES = (
    *("requested", "allocated", "reserved", "cached", "pending"),
    *("pooled", "pinned", "paused", "spilled"),
)
COUNTERS = (
    *("hits", "misses", "failures", "driver_calls"),
    *("host_waits", "stream_waits", "pages_moved", "spills"),
)
new_stats = sized_struct(
    *(f"{gauge}_{part}" for gauge in GAUGES for part in ("current", "peak")),
    *("largest_block", "fragmentation", "live_blocks", *COUNTERS),
)
OPCODES_OF_THE_VIEWER = {
    *("PROTO", "STOP", "MARK", "MEMOIZE", "BINGET", "LONG_BINGET", "NONE", "NEWTRUE", "TUPLE2"),
    *("EMPTY_DICT", "SETITEMS", "EMPTY_LIST", "APPEND", "BININT1", "BININT", "LONG1", "BINUNICODE"),
}


def churn(gpu, steps):
    """Gives the live bytes after each step."""
    gpu.start_context()
    streams = [None, gpu.new_stream()]
    rng, live, totals = random.Random(3), [], []
    for step in range(steps):
        if len(live) > 8 or (live and rng.random() < 0.4):
            block, _, stream = live.pop(rng.randrange(len(live)))
            gpu.free(block, stream)
        else:
            size, stream = int(2 ** rng.uniform(8, 24)), rng.choice(streams)
            live.append((gpu.alloc(size, stream, tag=f"step {step}"), size, stream))
        if step % 70 == 0:
            gpu.call("vram_trim", 0, c_uint64(0))
        totals.append(sum(size for _, size, _ in live))
    return totals


def shape_of(value, path=""):
    """Each key that a JSON value has, with the type of what is there."""
    if isinstance(value, dict):
        return set().union(*(shape_of(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list | tuple):
        return {path}.union(*(shape_of(item, f"{path}[]") for item in value))
    return {f"{path}: {'number' if isinstance(value, int | float) else type(value).__name__}"}


class Snapshots(InScratchFolder, unittest.TestCase):
    @on_gpu(conf="history:300,stacks:off", backends=BACKENDS)
    def test_the_viewer_can_go_back_through_a_history_that_has_wrapped(self, gpu):
        totals = churn(gpu, 500)
        snapshot = gpu.json(SNAPSHOT)
        entries = snapshot["device_traces"][0]
        rewound = zip(entries, reversed(rewind(snapshot)), strict=True)
        kept = ("alloc", "free_completed")
        self.assertEqual([total for one, total in rewound if one["action"] in kept], totals[-300:])
        reserved = gpu.json(STATS)["devices"][0]["reserved"]["current"]
        self.assertEqual(sum(segment["total_size"] for segment in snapshot["segments"]), reserved)

    @on_gpu(conf="history:1000")
    def test_a_pickle_holds_the_same_in_less_space(self, gpu):
        churn(gpu, 700)
        for size in (0x7FFFFFFF, 0x80000000, 2**39 - 1, 2**39, 2**47, 2**63 - 1):
            gpu.failure_of(size)
        gpu.dump("s.json", SNAPSHOT)
        gpu.dump("s.pickle", SNAPSHOT)
        data = Path("s.pickle").read_bytes()
        self.assertEqual({op.name for op, _, _ in pickletools.genops(data)}, OPCODES_OF_THE_VIEWER)
        both = [json.loads(json.dumps(pickle.loads(data))), read_json("s.json")]
        for snapshot in both:
            for entry in snapshot["device_traces"][0]:
                if entry["action"] in ("snapshot", "segment_unmap"):
                    del entry["time_us"]
        self.assertEqual(*both)
        self.assertLess(len(data), Path("s.json").stat().st_size / 4)

    @on_gpu("devices:3", "history:9")
    def test_a_trace_is_at_its_devices_index_and_a_watched_block_is_a_segment(self, gpu):
        gpu.alloc(5, device=2)
        gpu.watch(0x7000, 300, device=1)
        snapshot = gpu.json(SNAPSHOT)
        self.assertEqual([max(rewind(snapshot, at), default=0) for at in range(3)], [0, 300, 5])

    @on_gpu()
    def test_before_any_allocation_each_format_is_valid_and_cuda_is_not_started(self, gpu):
        self.assertIn("has not been used", gpu.describe(SUMMARY))
        self.assertEqual(gpu.describe(PROMETHEUS), "")
        for name, format in FILES.items():
            if name.endswith(".json"):
                self.assertEqual(gpu.json(format)["version"], 1)
        self.assertEqual(gpu.driver.vramsim_call_count(b"cuInit"), 0)


class ChromeTrace(unittest.TestCase):
    @on_gpu(conf="history:100,stacks:off")
    def test_the_counter_follows_the_program_and_each_span_ends(self, gpu):
        totals = churn(gpu, 150)
        events = gpu.json(CHROME_TRACE)["traceEvents"]
        counts = [event["args"]["requested_bytes"] for event in events if event["ph"] == "C"]
        self.assertEqual(counts, totals[-100:])
        spans = {}
        for event in events:
            if event["ph"] == "b":
                self.assertIs(spans.setdefault(event["id"], event), event)
            elif event["ph"] == "e":
                begin = spans.pop(event["id"])
                self.assertEqual((begin["name"], begin["cat"]), (event["name"], event["cat"]))
                self.assertLessEqual(begin["ts"], event["ts"])
        self.assertEqual(spans, {})


class Statistics(unittest.TestCase):
    def assert_same(self, figures, struct):
        for gauge in GAUGES:
            expected = {part: getattr(struct, f"{gauge}_{part}") for part in ("current", "peak")}
            self.assertEqual(figures[gauge], expected, gauge)
        for count in ("largest_block", "live_blocks", *COUNTERS):
            self.assertEqual(figures[count], getattr(struct, count), count)
        fragmentation = c_double.from_buffer_copy(c_uint64(struct.fragmentation))
        self.assertEqual(figures["fragmentation"], fragmentation.value)

    @on_gpu("devices:3", backends=BACKENDS)
    def test_the_json_lists_only_used_devices_and_agrees_with_the_structs(self, gpu):
        gpu.start_context(2)
        first, second = gpu.new_stream(), gpu.new_stream()
        for block in [gpu.alloc(1000, first, device=2) for _ in range(6)][::2]:
            gpu.free(block, first)
        shared = gpu.alloc(5 * MIB, second, device=2)
        gpu.call("vram_record_use", shared, first)
        gpu.cu("cuMemsetD8Async", shared, 0, c_uint64(1), first)
        gpu.free(shared, second)
        gpu.call("vram_get_stats", byref(new_stats()), 0)

        (device,) = gpu.json(STATS)["devices"]
        self.assertEqual(device["device"], 2)
        self.assertIn(f"backend:{device['backend']},", os.environ["VRAMALLOC_CONF"])
        struct = new_stats()
        gpu.call("vram_get_stats", byref(struct), 2)
        self.assert_same(device, struct)
        by_id = {stream["stream_id"]: stream for stream in device["streams"]}
        for stream in (first, second):
            stream_id = c_uint64()
            gpu.cu("cuStreamGetId", stream, byref(stream_id))
            gpu.call("vram_get_stream_stats", byref(struct), 2, stream)
            self.assert_same(by_id[stream_id.value], struct)

    @on_gpu(backends=BACKENDS)
    def test_the_metrics_agree_with_the_struct(self, gpu):
        churn(gpu, 60)
        gpu.failure_of(999 * MIB)
        gpu.alloc(77, tag="last")
        stats = new_stats()
        gpu.call("vram_get_stats", byref(stats), 0)
        metrics = read_metrics(gpu.describe(PROMETHEUS))
        names = {"largest_block_bytes": "largest_block", "live_blocks": "live_blocks"}
        names |= {f"{gauge}_bytes": f"{gauge}_current" for gauge in GAUGES}
        names |= {f"{gauge}_peak_bytes": f"{gauge}_peak" for gauge in GAUGES}
        names |= {f"{counter}_total": counter for counter in COUNTERS}
        for metric, field in names.items():
            self.assertEqual(metrics[f"vramalloc_{metric}", "0"], getattr(stats, field), metric)
        self.assertEqual(metrics["vramalloc_tag_requested_bytes", "0", "last"], 77)


class Fixtures(InScratchFolder, unittest.TestCase):
    """What version 0.1.0 wrote. Its readers must find all of that in what is written now."""

    def test_nothing_that_they_have_has_gone(self):
        write_files()
        for kept in FIXTURES.glob("*.json"):
            self.assertEqual(shape_of(read_json(kept)) - shape_of(read_json(kept.name)), set())
        old, new = (
            {
                "pickle": shape_of(pickle.loads((folder / "snapshot.pickle").read_bytes())),
                "metrics": set(read_metrics((folder / "metrics.prom").read_text())),
                "trace": {
                    line if line.startswith("op,") else line.replace(":", ",").split(",")[0]
                    for line in (folder / "recording.csv").read_text().splitlines()
                },
            }
            for folder in (FIXTURES, Path())
        )
        for kind, had in old.items():
            self.assertEqual(had - new[kind], set())

    def test_they_agree_on_the_peak(self):
        events = read_json(FIXTURES / "chrome-trace.json")["traceEvents"]
        metrics = read_metrics((FIXTURES / "metrics.prom").read_text())
        peaks = [
            read_json(FIXTURES / "stats.json")["peak_requested_bytes"],
            read_json(FIXTURES / "breakdown.json")["devices"][0]["peak_requested_bytes"],
            metrics["vramalloc_requested_peak_bytes", "0", "0"],
            max(rewind(read_json(FIXTURES / "snapshot.json"))),
            max(rewind(read_json(FIXTURES / "failure.json"))),
            max(rewind(pickle.loads((FIXTURES / "snapshot.pickle").read_bytes()))),
            max(event["args"]["requested_bytes"] for event in events if event["ph"] == "C"),
        ]
        self.assertEqual(peaks, [PEAK] * len(peaks))
        self.assertIn("Peaks: 150.00 MiB requested", (FIXTURES / "summary.txt").read_text())
