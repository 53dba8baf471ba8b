"""find_max_batch, its search and its split."""

import itertools
import random
import unittest
from unittest import mock

import vramalloc
from support import GIB, MIB, Case
from vramalloc import BatchPlan, DeviceBuffer, find_max_batch
from vramalloc._batch_search import Fit, largest_that_fits


class Search(unittest.TestCase):
    def tries(self, answer, measure, start=1, most=1 << 24):
        tried = []

        def attempt(count):
            tried.append(count)
            return Fit(count, *measure(count)) if count <= answer else None

        self.assertEqual(largest_that_fits(attempt, start, most), min(answer, most))
        self.assertEqual(len(tried), len(set(tried)))
        self.assertTrue(all(1 <= count <= most for count in tried))
        return len(tried)

    def test_memory_that_rises_evenly_takes_few_tries(self):
        choose = random.Random(1).randint
        for _ in range(1000):
            answer, fixed, each = choose(1, 2048), choose(0, GIB), choose(2, 64 * MIB)
            room = fixed + answer * each + choose(0, each - 1)

            def measure(count, fixed=fixed, each=each, room=room):
                return fixed + count * each, room - fixed - count * each

            self.assertLessEqual(self.tries(answer, measure), 6)

    def test_measurements_that_mislead_cost_only_tries(self):
        choose = random.Random(2).randint
        for measure in (
            lambda count: (0, 0),
            lambda count: (count, 0),
            lambda count: (count, 1 << 60),
            lambda count: (count, 1),
            lambda count: (choose(0, GIB), choose(0, GIB)),
        ):
            for _ in range(300):
                answer, start, most = choose(0, 4096), choose(0, 5000), choose(1, 8192)
                self.assertLessEqual(self.tries(answer, measure, start, most), 36)


class OneDevice(Case):
    def test_it_finds_the_last_batch_that_fits(self):
        weights = DeviceBuffer(124 * MIB)
        tried = []

        def step(batch):
            tried.append(batch)
            return [DeviceBuffer(batch * MIB) for _ in range(2)]

        self.assertEqual(find_max_batch(step), (GIB - weights.size) // (2 * MIB))
        self.assertLessEqual(len(tried), 6)
        self.assertEqual(find_max_batch(step, multiple_of=64), 448)
        self.assertEqual(find_max_batch(step, limit=100, multiple_of=8), 96)
        self.assertEqual(find_max_batch(step, start=5000), 450)

    def test_what_a_failed_try_held_is_freed(self):
        left_behind = []

        def step(batch):
            self.assertEqual(vramalloc.stats(1).live_blocks, 0)
            left_behind.append(DeviceBuffer(2 * MIB, 1))
            cycle = [DeviceBuffer(batch * 2 * MIB, 1)]
            cycle.append(cycle)
            try:
                DeviceBuffer(batch * 2 * MIB, 1)
            except vramalloc.OutOfMemoryError as error:
                raise RuntimeError("the worker failed") from error
            cycle.clear()

        self.assertEqual(find_max_batch(step, 1, start=200, clean_up=left_behind.clear), 127)

    def test_state_that_the_first_step_makes_counts(self):
        state = []

        def step(batch):
            DeviceBuffer(batch * 2 * MIB)
            state[:] = state or [DeviceBuffer(512 * MIB)]

        self.assertEqual(find_max_batch(step, start=400, limit=400), 256)

    def test_spilling_is_not_fitting(self):
        vramalloc.configure(spill="1GiB")
        self.assertEqual(find_max_batch(lambda batch: DeviceBuffer(batch * 8 * MIB)), 128)

    def test_only_a_lack_of_device_memory_is_a_failed_try(self):
        def raising(error):
            def step(batch):
                if batch > 37:
                    raise error

            return step

        for error in (
            RuntimeError("CUDA error: out of memory"),
            RuntimeError("CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
            type("OutOfMemoryError", (MemoryError,), {})(),
        ):
            self.assertEqual(find_max_batch(raising(error)), 37)
        for error in (MemoryError(), RuntimeError("illegal memory access"), KeyboardInterrupt()):
            with self.assertRaises(type(error)):
                find_max_batch(raising(error))

    def test_no_batch_and_bad_arguments_are_errors(self):
        with self.assertRaisesRegex(vramalloc.OutOfMemoryError, "not even a batch of 1 .* GiB"):
            find_max_batch(lambda batch: DeviceBuffer(2 * GIB))
        for options in (
            {"start": 0},
            {"limit": 7, "multiple_of": 8},
            {"devices": []},
            {"devices": [0, "cuda:0"]},
            {"device": 0, "devices": [1]},
        ):
            with self.subTest(options), self.assertRaises(ValueError):
                find_max_batch(print, **options)


class SeveralDevices(Case):
    def test_the_split_follows_speed_within_the_maxima(self):
        clock = [0.0]

        def step(batch, device):
            DeviceBuffer(batch * 8 * MIB, device)
            clock[0] += batch / (100, 300)[device]

        with mock.patch("time.perf_counter", lambda: clock[0]):
            plan = find_max_batch(step, devices=["cuda:0", 1])
        self.assertEqual(plan.maxima, {0: 128, 1: 64})
        self.assertEqual(plan.split(40), {0: 10, 1: 30})
        self.assertEqual(plan.split(160), {0: 96, 1: 64})
        with self.assertRaisesRegex(ValueError, "192"):
            plan.split(193)

    def test_a_device_that_holds_nothing_gets_nothing(self):
        plan = find_max_batch(
            lambda batch, on: DeviceBuffer(batch * 300 * MIB, on), devices=[0, 1], multiple_of=2
        )
        self.assertEqual((plan.maxima, plan.split(2)), ({0: 2, 1: 0}, {0: 2, 1: 0}))

    def test_no_other_split_finishes_sooner(self):
        choose = random.Random(3)
        for _ in range(200):
            maxima = {device: choose.randint(1, 8) for device in range(3)}
            speeds = {device: choose.uniform(1, 10) for device in maxima}
            total = choose.randint(1, sum(maxima.values()))
            splits = itertools.product(*(range(most + 1) for most in maxima.values()))
            times = {
                split: max(share / speeds[device] for device, share in enumerate(split))
                for split in splits
                if sum(split) == total
            }
            found = tuple(BatchPlan(maxima, speeds).split(total).values())
            self.assertEqual(times[found], min(times.values()))


if __name__ == "__main__":
    unittest.main()
