"""Each kind of file gives its known figures."""

import gzip
import json
import pickle
import unittest

import samples
from harness import FIXTURES, HEADER, ROOT, CommandTest, holders_in
from samples import GIB, MIB, entry, memory_event, segment

SHARED = ROOT.parent / "shared" / "import-samples"


class Snapshots(CommandTest):
    def test_counts_earlier_blocks_and_frees_when_completed(self):
        found = self.findings(samples.torch_snapshot())
        self.assertEqual(found["format"], "torch_snapshot")
        self.assertEqual(found["peak_requested_bytes"], 216 * MIB)
        self.assertEqual(found["peak_reserved_bytes"], 248 * MIB)
        self.assertEqual(found["first_requested_bytes"], 120 * MIB)
        self.assertEqual(found["last_requested_bytes"], 132 * MIB)
        self.assertEqual((found["peak"]["event"], found["peak"]["time_us"]), (2, 3000))
        self.assertEqual(
            holders_in(found),
            {
                "me/project/model.py:10 weights": 100 * MIB,
                "me/project/model.py:10 forward": 64 * MIB,
                "me/project/model.py:10 loss": 32 * MIB,
                "allocated before the recording": 20 * MIB,
            },
        )
        self.assertEqual(found["holders"][0]["stack"][0], "torch/nn/functional.py:5 linear")

    def test_reads_the_same_however_it_was_saved(self):
        snapshot = samples.torch_snapshot()
        expected = self.findings(snapshot)
        text = json.dumps(snapshot, indent=1)
        forms = {f"protocol {number}": pickle.dumps(snapshot, number) for number in range(6)} | {
            "gzip": gzip.compress(pickle.dumps(snapshot)),
            "JSON": text,
            "JSON in another order": json.dumps(snapshot, sort_keys=True),
            "JSON from PowerShell": text.replace("\n", "\r\n").encode("utf-16"),
            "JSON with a byte-order mark": text.encode("utf-8-sig"),
        }
        for name, content in forms.items():
            with self.subTest(name):
                self.assertEqual(self.findings(content), expected)

    def test_reads_segments_alone_and_counts_pending_blocks(self):
        segments = [segment(0, [(4 * MIB, "a"), (2 * MIB, "b"), (MIB, None)])]
        segments[0]["blocks"][1] |= {"state": "active_pending_free", "requested_size": 5}
        for content in (segments, json.dumps(segments)):
            found = self.findings(content)
            self.assertEqual(found["peak_requested_bytes"], 4 * MIB + 5)
            self.assertEqual(found["peak_reserved_bytes"], 7 * MIB)

    def test_reads_a_cache_with_nothing_live(self):
        found = self.findings([segment(0, [(GIB, None)])])
        self.assertEqual((found["peak_requested_bytes"], found["peak_reserved_bytes"]), (0, GIB))

    def test_follows_expandable_segments_back_from_the_end(self):
        history = [
            entry("segment_map", 0, 40 * MIB),
            entry("alloc", 0, 30 * MIB),
            entry("free_completed", 0, 30 * MIB),
            entry("segment_unmap", 20 * MIB, 20 * MIB),
        ]
        segments = [segment(0, [(20 * MIB, None)])]
        found = self.findings({"segments": segments, "device_traces": [history]})
        self.assertEqual(found["peak_reserved_bytes"], 40 * MIB)
        self.assertEqual(found["last_reserved_bytes"], 20 * MIB)

    def test_says_when_the_history_has_gaps(self):
        history = [entry("alloc", 0, 8), entry("alloc", 0, 16)]
        history += [entry("free_completed", 0, 16)] * 2
        found = self.findings({"segments": [], "device_traces": [history]})
        self.assertEqual(found["peak_requested_bytes"], 16)
        self.assertIn("gaps: 2 of its blocks", found["notes"][0])

    def test_names_a_native_frame_where_there_is_no_python(self):
        names = ["c10::cuda::malloc(int)", "at::native::mm(c10::T)"]
        names += ["torch::autograd::generated::MmBackward0::apply(std::vector<int>)"]
        for count, expected in [(2, "at::native::mm"), (3, "MmBackward0")]:
            held = segment(0, [(MIB, "x")])
            held["blocks"][0]["frames"] = [{"filename": "??", "name": n} for n in names[:count]]
            self.assertEqual(holders_in(self.findings([held])), {expected: MIB})

    def test_passes_over_the_frames_of_our_own_package(self):
        held = segment(0, [(MIB, "mine")])
        for file in ("/env/dist-packages/vramalloc/a.py", "/src/lib/python/vramalloc/a.py"):
            held["blocks"][0]["frames"].insert(0, {"filename": file, "line": 1, "name": "ours"})
        self.assertEqual(holders_in(self.findings([held])), {"me/project/model.py:10 mine": MIB})

    def test_takes_steps_from_the_optimizer(self):
        snapshot = samples.torch_snapshot()
        start = snapshot["device_traces"][0][0]["time_us"]
        snapshot["external_annotations"] = [
            {"name": "Optimizer.step#Adam.step", "stage": stage, "time_us": start + time}
            for time in (-500, 500, 4500)
            for stage in ("START", "END")
        ]
        found = self.findings(snapshot)
        self.assertEqual((found["peak"]["step"], found["steps"]), (2, 3))


class Profiles(CommandTest):
    def test_sorts_events_and_leaves_out_the_host(self):
        found = self.findings(json.dumps(samples.torch_profile()))
        self.assertEqual(found["peak_requested_bytes"], 16 * MIB)
        self.assertEqual(found["last_requested_bytes"], 11 * MIB)
        self.assertEqual(found["peak_reserved_bytes"], 64 * MIB)
        self.assertEqual((found["rank"], found["steps"], found["capacity_bytes"]), (3, 1, 8 * GIB))
        self.assertEqual(
            holders_in(found),
            {
                "allocated before the recording": 10 * MIB,
                "net/model.py:12 forward": 4 * MIB,
                "aten::matmul": 2 * MIB,
            },
        )

    def test_reads_an_old_list_of_events_without_addresses(self):
        events = samples.torch_profile()["traceEvents"]
        for event in events:
            event.get("args", {}).pop("Addr", None)
        found = self.findings(json.dumps(events))
        self.assertEqual(found["peak_requested_bytes"], 16 * MIB)
        self.assertEqual(found["last_requested_bytes"], 11 * MIB)

    def test_takes_the_busiest_device_and_a_failure(self):
        other = {"Device Type": 6, "Device Id": 2}
        failure = memory_event(3, 0, GIB, 9 * MIB, **other) | {"name": "[OutOfMemory]"}
        events = [memory_event(1, 0, MIB, MIB), memory_event(2, 0, 9 * MIB, 9 * MIB, **other)]
        found = self.findings(json.dumps({"traceEvents": [*events, failure]}))
        self.assertEqual((found["recorded_device"], found["peak_requested_bytes"]), (2, 9 * MIB))
        self.assertEqual(found["out_of_memory"]["refused_bytes"], GIB)


class RmmLogs(CommandTest):
    def test_reads_a_log_that_began_late_and_passed_midnight(self):
        found = self.findings(samples.RMM_LOG)
        self.assertEqual((found["format"], found["peak_requested_bytes"]), ("rmm_log", 13288))
        self.assertEqual((found["peak"]["line"], found["peak"]["time_us"]), (4, 750_000))
        self.assertEqual(found["out_of_memory"]["refused_bytes"], MIB)
        self.assertEqual(found["last_requested_bytes"], 8192)

    def test_opens_a_log_cut_anywhere_in_its_last_line(self):
        line = "7,00:00:01.000000,allocate,0x7f0000009000,99999,0x2"
        for length in range(1, line.rindex(",") + 2, 3):
            found = self.findings(samples.RMM_LOG + line[:length])
            self.assertEqual(found["peak_requested_bytes"], 13288)
            self.assertIn("cut short", found["notes"][0])


class OwnFormats(CommandTest):
    def test_opens_a_trace_of_version_1(self):
        self.assertEqual(
            self.findings(FIXTURES / "trace-v1.csv")["peak_requested_bytes"], MIB + 512
        )

    def test_opens_a_recording_of_version_1(self):
        found = self.findings(FIXTURES / "recording-v1.csv")
        self.assertEqual(holders_in(found), {"weights": 100 * MIB, "kv cache, layer 0": 50 * MIB})
        self.assertEqual((found["rank"], found["peak_reserved_bytes"]), (1, 150 * MIB))
        self.assertEqual(found["out_of_memory"]["holder"], "logits")
        self.assertEqual(found["out_of_memory"]["room_bytes"], GIB)

    def test_finds_a_column_whose_name_was_retyped(self):
        text = (FIXTURES / "recording-v1.csv").read_text().replace("time_us", "Time us")
        self.assertEqual(self.findings(text)["duration_us"], 8000)

    def test_opens_a_snapshot_of_version_1(self):
        found = self.findings(FIXTURES / "snapshot-v1.json")
        self.assertEqual(found["format"], "vramalloc_snapshot")
        self.assertEqual(found["peak_requested_bytes"], 48 * MIB)
        self.assertEqual(found["out_of_memory"]["refused_bytes"], GIB)

    def test_opens_the_kept_dumps_of_the_library(self):
        for name in ("recording.csv", "snapshot.json", "snapshot.pickle", "failure.json"):
            found = self.findings(FIXTURES.parent / "dumps" / name)
            self.assertEqual(found["peak_requested_bytes"], 150 * MIB, name)

    def test_chooses_among_devices(self):
        path = FIXTURES / "recording-v1.csv"
        self.assertEqual(self.findings(path, "--recorded-device=1")["peak_requested_bytes"], 4096)
        done = self.run_command("report", path, "--recorded-device=5", code=2)
        self.assertIn("nothing on device 5, only on 0, 1", done.stderr)

    def test_opens_a_recording_cut_anywhere_in_its_last_line(self):
        whole = (FIXTURES / "recording-v1.csv").read_text()
        line = 'alloc,0x7f1000000000,209715200,0,0,1700000000009000,"a b"'
        for length in range(1, len(line) + 1, 2):
            has_row = length >= line.rindex(",")
            found = self.findings(whole + line[:length])
            self.assertEqual(found["peak_requested_bytes"], (300 if has_row else 150) * MIB)
            self.assertEqual("cut short" in found["notes"][0], not has_row)

    def test_reads_what_the_library_writes(self):
        rows = "alloc,1,5000000,0\nalloc,2,700,none\nuse,1,,3\nfree,2,,none\nalloc,3,90,3\n"
        trace = self.write(HEADER + rows + f"alloc,4,{GIB},0\n")
        for dump in ("dump.json", "dump.pickle"):
            conf = f"--conf=history:100,record_file:recorded-{dump}.csv,failure_file:{dump}"
            self.run_command("replay", trace, "--capacity=64MiB", conf, code=3)
            for name in (dump, f"recorded-{dump}.csv"):
                found = self.findings(self.folder / name)
                self.assertEqual(found["peak_requested_bytes"], 5000700)
                self.assertEqual(found["last_requested_bytes"], 5000090)
                self.assertEqual(found["out_of_memory"]["refused_bytes"], GIB)
                self.assertIn("no allocator would help", found["verdict"])


class Replay(CommandTest):
    def test_takes_every_format(self):
        files = [samples.torch_snapshot(), json.dumps(samples.torch_profile()), samples.RMM_LOG]
        for content in [*files, *sorted(FIXTURES.iterdir())]:
            found = self.findings(content)
            done = self.run_command("replay", self.write(content), "--json")
            replayed = json.loads(done.stdout)
            self.assertEqual(replayed["peak_requested_bytes"], found["peak_requested_bytes"])
            self.assertEqual(
                replayed["peak_physical_bytes"], found["simulation"]["peak_physical_bytes"]
            )

    def test_names_the_event_where_there_are_no_lines(self):
        path = self.write(samples.torch_snapshot())
        done = self.run_command("replay", path, "--json", "--capacity=200MiB", code=3)
        failure = json.loads(done.stdout)["out_of_memory"]
        self.assertEqual((failure["line"], failure["event"]), (None, 2))
        self.assertIn("event 2 of the trace", done.stderr)

    def test_holds_a_block_freed_on_no_stream_until_the_device_is_done(self):
        for stream, expected in [("0", 64), ("none", 128)]:
            rows = f"alloc,1,{64 * MIB},{stream}\nfree,1,,{stream}\nalloc,2,{64 * MIB},{stream}\n"
            done = self.run_command("replay", self.write(HEADER + rows), "--json", "--lag=100")
            self.assertEqual(json.loads(done.stdout)["peak_physical_bytes"], expected * MIB)


@unittest.skipUnless(SHARED.is_dir(), f"other people's sample files are not in {SHARED}")
class RealFiles(CommandTest):
    def test_each_gives_its_listed_peak(self):
        rows = [line.split("|") for line in (SHARED / "README.md").read_text().splitlines()]
        peaks = {r[1].strip(): int(r[3]) for r in rows if len(r) > 3 and r[3].strip().isdigit()}
        self.assertGreaterEqual(len(peaks), 6)
        for name, peak in peaks.items():
            with self.subTest(name):
                self.assertEqual(self.report_on(SHARED / name)["peak_requested_bytes"], peak)
