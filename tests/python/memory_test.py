"""Statistics, options, peaks, tags, dumps and pausing."""

import copy
import ctypes
import dataclasses
import json
import pickle
import threading
import unittest

import vramalloc
from support import GIB, MIB, Case, contents
from vramalloc import DeviceBuffer


class Statistics(Case):
    def test_they_follow_a_block_through_the_cache(self):
        buffer = DeviceBuffer(10 * MIB + 1, "cuda:1")
        self.assertEqual(vramalloc.stats(1).requested, vramalloc.Gauge(buffer.size, buffer.size))
        self.assertEqual(vramalloc.stats().requested.peak, 0)
        del buffer
        vramalloc.trim(0)
        self.assertGreater(vramalloc.stats(1).reserved.current, 10 * MIB)
        vramalloc.trim()
        self.assertEqual(vramalloc.stats(1).reserved.current, 0)
        vramalloc.reset_peaks(1)
        self.assertEqual(vramalloc.stats(1).reserved.peak, 0)

    def test_the_breakdown_adds_up(self):
        buffer = DeviceBuffer(100 * MIB + 1)
        found = vramalloc.breakdown()
        self.assertEqual((found.total, found.requested), (GIB, buffer.size))
        self.assertEqual(sum(dataclasses.astuple(found)[1:11]), GIB)

    def test_a_failure_has_the_librarys_text_and_survives_pickling(self):
        with self.assertRaisesRegex(vramalloc.OutOfMemoryError, r"2(\.0+)? GiB") as caught:
            DeviceBuffer(2 * GIB)
        again = pickle.loads(pickle.dumps(caught.exception))
        self.assertEqual((type(again), again.args), (type(caught.exception), caught.exception.args))
        self.assertEqual(again.status, "VRAM_ERROR_OUT_OF_MEMORY")

    def test_arguments_are_never_cut_or_wrapped(self):
        for error, action in [
            (ValueError, lambda: DeviceBuffer(-1)),
            (ValueError, lambda: DeviceBuffer((1 << 64) + 8)),
            (TypeError, lambda: DeviceBuffer(1.5)),
            (ValueError, lambda: vramalloc.stats(1 << 32)),
            (ValueError, lambda: vramalloc.stats("cpu")),
            (ValueError, lambda: vramalloc.trim(-1)),
            (vramalloc.Error, lambda: DeviceBuffer(8, 2)),
            (ValueError, lambda: vramalloc.tag_stats("a\0b")),
            (ValueError, lambda: vramalloc.dump(self.folder / "a\0b")),
            (ValueError, lambda: vramalloc.describe("xml")),
            (ValueError, lambda: vramalloc.pause(keep="disk")),
            (ValueError, lambda: vramalloc.pause(directory=self.folder)),
            (TypeError, lambda: vramalloc.configure(limit=0.8)),
            (TypeError, lambda: copy.copy(DeviceBuffer(8))),
        ]:
            with self.subTest(line=action.__code__.co_firstlineno), self.assertRaises(error):
                action()


class Options(Case):
    def test_text_and_keywords_apply_together_or_not_at_all(self):
        vramalloc.configure("history:10", limit=64 * MIB)
        self.assertEqual(vramalloc.get_option("history"), "10")
        with self.assertRaisesRegex(vramalloc.Error, "colour"):
            vramalloc.configure(limit="90%", colour=True)
        with self.assertRaises(vramalloc.OutOfMemoryError):
            DeviceBuffer(100 * MIB)

    def test_a_path_is_never_read_as_further_options(self):
        for name in ("a,limit:1MiB", "ends in\\", "C\\,d", "ü.json"):
            vramalloc.configure(failure_file=self.folder / name, history=1)
            self.addCleanup(vramalloc.configure, failure_file="")
            value = vramalloc.get_option("failure_file")
            self.assertEqual(
                value, f"{self.folder / name}".replace("\\", "\\\\").replace(",", "\\,")
            )
            self.assertEqual(vramalloc.get_option("limit"), "0")


class Peaks(Case):
    def test_blocks_nest_and_leave_other_peaks_alone(self):
        DeviceBuffer(200 * MIB)
        held = DeviceBuffer(8 * MIB)
        with vramalloc.measure_peak() as outer:
            DeviceBuffer(64 * MIB)
            with vramalloc.measure_peak() as inner:
                DeviceBuffer(16 * MIB)
                self.assertEqual(vramalloc.stats().requested.peak, 200 * MIB)
                vramalloc.reset_peaks()
        self.assertEqual((outer.added, inner.added), (64 * MIB, 16 * MIB))
        self.assertEqual(outer.requested, held.size + 64 * MIB)

    def test_a_block_that_fails_is_measured(self):
        with self.assertRaises(vramalloc.OutOfMemoryError), vramalloc.measure_peak(1) as peak:
            [DeviceBuffer(200 * MIB, 1) for _ in range(3)]
        self.assertEqual(peak.requested, 400 * MIB)


class Tags(Case):
    def test_the_innermost_of_this_thread_counts(self):
        @vramalloc.tag('inner "ü"')
        def allocate():
            return DeviceBuffer(3)

        buffers = []
        with vramalloc.tag("outer"):
            buffers += [allocate(), allocate(), DeviceBuffer(50)]
            thread = threading.Thread(target=lambda: buffers.append(DeviceBuffer(700)))
            thread.start()
            thread.join()
        with self.assertRaises(KeyError), vramalloc.tag("outer"):
            raise KeyError
        buffers.append(DeviceBuffer(9000))
        self.assertEqual(vramalloc.tag_stats("outer").requested.current, 50)
        self.assertEqual(vramalloc.tag_stats('inner "ü"').live_blocks, 2)
        self.assertIn("outer", vramalloc.summary())

    def test_a_dump_is_what_describe_gives(self):
        buffer = DeviceBuffer(12345)
        vramalloc.dump(self.folder / "ü.json")
        dumped = json.loads((self.folder / "ü.json").read_text())
        self.assertEqual(dumped["segments"], json.loads(vramalloc.describe("snapshot"))["segments"])
        self.assertIn(f" {buffer.size}\n", vramalloc.describe("prometheus"))
        with self.assertRaisesRegex(vramalloc.Error, "missing"):
            vramalloc.dump(self.folder / "missing/file")


class Pausing(Case):
    def test_contents_come_back_after_a_resume_that_did_not_fit(self):
        with vramalloc.tag("weights", pausable=True):
            weights = DeviceBuffer(32 * MIB)
        expected = bytes(range(251)) * (weights.size // 251)
        ctypes.memmove(weights.ptr, expected, len(expected))
        for keep in ({}, {"keep": "file", "directory": self.folder}):
            self.assertEqual(vramalloc.pause("weights", **keep).paused_bytes, weights.size)
            self.assertEqual(vramalloc.stats().paused.current, weights.size)
            other = DeviceBuffer(GIB - 16 * MIB)
            with self.assertRaises(vramalloc.OutOfMemoryError):
                vramalloc.resume("weights")
            del other
            vramalloc.resume("weights")
            self.assertTrue(contents(weights).startswith(expected))


if __name__ == "__main__":
    unittest.main()
