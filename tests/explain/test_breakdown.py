import os
import random
import unittest
from ctypes import byref, c_char_p, c_size_t
from pathlib import Path

from rig import (
    BACKENDS,
    BREAKDOWN,
    GIB,
    MIB,
    PARTS,
    SUMMARY,
    InScratchFolder,
    StatusError,
    on_gpu,
    run_process,
    sized_struct,
)

BUSY_CARD = "reserve:6MiB,display:10MiB,context_overhead:20MiB"


def row(summary, label):
    (line,) = [line for line in summary.splitlines() if line.startswith(f"  {label}  ")]
    return " ".join(line.removeprefix(f"  {label}").split()[:2])


class Breakdown(InScratchFolder, unittest.TestCase):
    @on_gpu("capacity:8GiB", backends=BACKENDS)
    def test_live_cached_and_outside_bytes_add_up_to_what_the_device_says_is_used(self, gpu):
        """pytorch/pytorch#37250: nothing reads as allocated, and nvidia-smi shows gigabytes."""
        gpu.start_context()
        gpu.alloc(GIB)
        gpu.free(gpu.alloc(2 * GIB))
        gpu.take_from_driver(512 * MIB)

        parts = gpu.breakdown()
        free, total = gpu.driver_free_and_total()
        self.assertEqual((parts.requested, parts.cached, parts.outside), (GIB, 2 * GIB, 512 * MIB))
        self.assertEqual(parts.requested + parts.cached + parts.outside, total - free)
        summary = gpu.describe(SUMMARY)
        self.assertEqual(
            [row(summary, label) for label in ("requested", "cached", "outside vramalloc", "free")],
            ["1.00 GiB", "2.00 GiB", "512.00 MiB", "4.50 GiB"],
        )

    @on_gpu(BUSY_CARD)
    def test_each_part_has_its_own_bytes(self, gpu):
        gpu.start_context()
        gpu.give_to_neighbour(30 * MIB)
        first, second = gpu.new_stream(), gpu.new_stream()
        pool = gpu.made_by("vram_pool_create", 0)
        gpu.alloc(8 * MIB - 100)
        idle, shared = gpu.alloc(16 * MIB), gpu.alloc(4 * MIB, first)
        gpu.free(gpu.alloc_in(pool, 12 * MIB))
        gpu.cu("cuCtxSynchronize")
        gpu.free(idle)
        gpu.call("vram_record_use", shared, second)
        gpu.cu("cuMemsetD8Async", shared, 0, c_size_t(1), second)
        gpu.free(shared, first)

        expected = [8 * MIB - 100, 100, *(n * MIB for n in (4, 16, 12, 20, 40, 6, 0, 150))]
        parts = gpu.breakdown()
        self.assertEqual([getattr(parts, part) for part in PARTS], expected)
        self.assertEqual((parts.peak_requested, parts.peak_reserved), (40 * MIB - 100, 40 * MIB))
        (device,) = gpu.json(BREAKDOWN)["devices"]
        self.assertEqual([device[f"{part}_bytes"] for part in PARTS], expected)
        self.assertEqual(
            [(one["name"], one["held_bytes"], one["graphics"]) for one in device["processes"]],
            [("simulated-neighbour", 30 * MIB, False), ("simulated-display", 10 * MIB, True)],
        )
        self.assertRegex(gpu.describe(SUMMARY), r"30.00 MiB  - simulated-neighbour \(pid \d+\)")

    def test_parts_that_cannot_be_told_apart_are_merged_and_the_summary_says_why(self):
        for setting, reason, reserve in [
            ("nvml:off", "is missing", 0),
            ("process_list:foreign_ids", "as in a container", 6 * MIB),
            ("process_list:no_bytes", "as under WSL", 6 * MIB),
            ("process_list:empty", "as in a container", 6 * MIB),
        ]:

            def check(gpu, reason=reason, reserve=reserve):
                gpu.alloc(8 * MIB)
                parts = gpu.breakdown()
                self.assertEqual((parts.outside, parts.other_processes), (0, 0))
                self.assertEqual((parts.unattributed, parts.driver_reserve), (30 * MIB, reserve))
                self.assertEqual(parts.free, 212 * MIB)
                summary = gpu.describe(SUMMARY)
                self.assertEqual(row(summary, "not told apart"), "30.00 MiB")
                self.assertNotIn("outside vramalloc", summary)
                self.assertIn(reason, summary)
                self.assertIn(reason, gpu.json(BREAKDOWN)["devices"][0]["unattributed_reason"])

            run_process(check, f"{BUSY_CARD},{setting}")

    def test_a_real_process_on_the_card_is_listed(self):
        card = f"card:{Path('card').resolve()}"
        ready, done = os.pipe(), os.pipe()
        neighbour = os.fork()
        if neighbour == 0:

            def hold(gpu):
                gpu.alloc(50 * MIB)
                os.write(ready[1], b"%d" % os.getpid())
                os.read(done[0], 1)

            try:
                run_process(hold, card)
            finally:
                os._exit(0)
        self.addCleanup(os.waitpid, neighbour, 0)
        self.addCleanup(os.write, done[1], b"!")
        pid = int(os.read(ready[0], 20))

        def check(gpu):
            gpu.alloc(2 * MIB)
            (other,) = gpu.json(BREAKDOWN)["devices"][0]["processes"]
            self.assertEqual((other["pid"], other["held_bytes"]), (pid, 50 * MIB))
            self.assertIn("python", other["name"])

        run_process(check, card)

    @on_gpu("capacity:64MiB/128MiB,devices:2")
    def test_each_device_is_matched_with_its_own_card(self, gpu):
        gpu.alloc(10 * MIB, device=1)
        self.assertEqual((gpu.breakdown(1).total, gpu.breakdown(1).free), (128 * MIB, 118 * MIB))
        self.assertEqual((gpu.breakdown(0).total, gpu.breakdown(0).free), (64 * MIB, 64 * MIB))
        self.assertEqual([one["device"] for one in gpu.json(BREAKDOWN)["devices"]], [1])

    @on_gpu(conf="spill:64MiB,limit:32MiB")
    def test_paused_and_spilled_blocks_are_not_on_the_device(self, gpu):
        gpu.call("vram_tag_make_pausable", b"cache")
        gpu.alloc(16 * MIB, tag="cache")
        gpu.alloc(10 * MIB)
        gpu.alloc(20 * MIB)
        request = sized_struct("tag", "directory", "device_and_keep")()
        request.tag = int.from_bytes(c_char_p(b"cache"), "little")
        gpu.call("vram_pause", None, byref(request))
        parts = gpu.breakdown()
        self.assertEqual((parts.requested, parts.cached, parts.free), (10 * MIB, 0, 246 * MIB))
        self.assertIn("16.00 MiB paused, 20.00 MiB spilled", gpu.describe(SUMMARY))

    @on_gpu()
    def test_host_memory_has_a_line_of_its_own(self, gpu):
        before = gpu.breakdown().host_resident
        ballast = b"x" * (40 * MIB)
        self.assertAlmostEqual(gpu.breakdown().host_resident - before, len(ballast), delta=4 * MIB)
        self.assertRegex(gpu.describe(SUMMARY), r"\nHost memory \(RAM\) of this process: \d+")

    @on_gpu(BUSY_CARD, backends=BACKENDS)
    def test_the_parts_follow_a_random_program(self, gpu):
        gpu.start_context()
        streams = [None, gpu.new_stream(), gpu.new_stream()]
        rng, live = random.Random(7), []
        for _ in range(200):
            if live and rng.random() < 0.45:
                block, _, stream = live.pop(rng.randrange(len(live)))
                gpu.free(block, stream)
            else:
                size, stream = int(2 ** rng.uniform(0, 26)), rng.choice(streams)
                try:
                    live.append((gpu.alloc(size, stream), size, stream))
                except StatusError as error:
                    self.assertIn("out of memory", str(error))
            parts = gpu.breakdown()
            self.assertEqual(parts.requested, sum(size for _, size, _ in live))
            self.assertEqual(parts.free, gpu.driver_free_and_total()[0])
            self.assertEqual((parts.other_processes, parts.driver_reserve), (10 * MIB, 6 * MIB))
