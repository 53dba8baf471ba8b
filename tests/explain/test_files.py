import csv
import os
import pickle
import signal
import time
import unittest
from pathlib import Path

from rig import (
    INVALID_ARGUMENT,
    INVALID_OPTION,
    MIB,
    NO_STREAM,
    STATS,
    SYSTEM,
    InScratchFolder,
    StatusError,
    on_gpu,
    read_json,
    run_process,
    start_process,
    wait_for,
)


def rows_of(path, *ops):
    lines = [line for line in Path(path).read_text().splitlines() if not line.startswith("#")]
    return [row for row in csv.DictReader(lines) if row["op"] in ops]


def sizes_in(path):
    return [int(row["bytes"]) for row in rows_of(path, "alloc")]


def totals(path):
    stats = read_json(path)
    return stats["peak_requested_bytes"], stats["allocations"], stats["driver_allocations"]


class Recording(InScratchFolder, unittest.TestCase):
    @on_gpu(conf="record_file:trace.csv,limit:64MiB")
    def test_each_kind_of_event_has_its_row(self, gpu):
        gpu.start_context()
        stream = gpu.new_stream()
        block = gpu.alloc(4 * MIB, tag="a tag")
        gpu.call("vram_record_use", block, stream)
        gpu.call("vram_free_unordered", block)
        gpu.library.vramp_observe_sync(0, stream)
        gpu.library.vramp_observe_sync(0, NO_STREAM)
        gpu.failure_of(99 * MIB)
        rows = rows_of("trace.csv", "capacity", "alloc", "use", "free", "sync", "oom")
        name, handle = hex(block.value), str(stream.value)
        self.assertEqual(
            [(row["op"], row["id"], row["bytes"], row["stream"], row["tag"]) for row in rows],
            [
                ("capacity", "", str(64 * MIB), "", None),
                ("alloc", name, str(4 * MIB), "0", "a tag"),
                ("use", name, "", handle, None),
                ("free", name, "", "none", None),
                ("sync", "", "", handle, None),
                ("sync", "", "", "", None),
                ("oom", "", str(99 * MIB), "none", None),
            ],
        )
        self.assertEqual(rows_of("trace.csv", "reserved")[0]["bytes"], str(4 * MIB))

    @on_gpu(conf="record_file:trace.csv")
    def test_a_failure_comes_with_the_room_that_others_had_left(self, gpu):
        gpu.alloc(10 * MIB)
        gpu.give_to_neighbour(200 * MIB)
        gpu.failure_of(50 * MIB)
        rows = rows_of("trace.csv", "capacity", "oom")
        self.assertEqual([int(row["bytes"]) // MIB for row in rows], [256, 56, 50, 256])

    def test_it_survives_a_kill(self):
        def die(gpu):
            for size in range(1, 100):
                gpu.alloc(size)
            os.kill(os.getpid(), signal.SIGKILL)

        self.assertEqual(wait_for(start_process(die, conf="record_file:t.csv")), -signal.SIGKILL)
        self.assertEqual(sizes_in("t.csv"), list(range(1, 100)))

    @on_gpu()
    def test_one_that_starts_late_opens_with_the_live_blocks(self, gpu):
        gpu.free(gpu.alloc(1))
        old = gpu.alloc(2)
        gpu.configure("record_file:first.csv")
        gpu.alloc(3)
        gpu.configure("record_file:second.csv")
        gpu.free(old)
        gpu.configure("record_file:")
        gpu.alloc(4)
        self.assertEqual((sizes_in("first.csv"), sorted(sizes_in("second.csv"))), ([2, 3], [2, 3]))
        self.assertEqual([row["id"] for row in rows_of("second.csv", "free")], [hex(old.value)])

    @on_gpu(conf="record_file:/dev/full,log_level:error,log_file:log")
    def test_a_full_disk_stops_it_and_not_the_program(self, gpu):
        gpu.free(gpu.alloc(1))
        (line,) = Path("log").read_text().splitlines()
        self.assertRegex(line, "recording has stopped.*No space left")

    def test_a_fork_of_a_watched_process_has_a_file_of_its_own(self):
        def fork(gpu):
            gpu.watch(0x1000, 1)
            child = os.fork()
            gpu.watch(0x2000, 2 if child else 3)
            if child == 0:
                return
            wait_for(child)
            self.assertEqual((sizes_in("t.csv"), sizes_in(f"t.{child}.csv")), ([1, 2], [3]))
            self.assertEqual(totals(f"{child}.json"), (3, 1, 1))

        run_process(fork, conf="record_file:t.csv,stats_file:%p.json")


class StatsFile(InScratchFolder, unittest.TestCase):
    def test_it_is_written_at_exit_where_the_program_started(self):
        def work(gpu):
            for _ in range(5):
                gpu.free(gpu.alloc(3 * MIB))
            os.chdir("/")

        run_process(work, conf="backend:malloc,stats_file:s.json")
        self.assertEqual(totals("s.json"), (3 * MIB, 5, 1))

    def test_it_counts_blocks_that_are_only_watched_without_starting_cuda(self):
        def watch(gpu):
            gpu.watch(0x1000, 100)
            gpu.watch(0x2000, 20)
            gpu.unwatch(0x1000)
            gpu.unwatch(0x9000)
            gpu.watch(0x1000, 50)
            self.assertEqual(gpu.driver.vramsim_call_count(b"cuInit"), 0)

        run_process(watch, conf="stats_file:s.json")
        self.assertEqual(totals("s.json"), (120, 3, 3))

    def test_the_peak_is_of_served_and_watched_blocks_together(self):
        def mix(gpu):
            served = gpu.alloc(1000)
            gpu.watch(0x1000, 200)
            gpu.alloc(30)
            gpu.free(served)
            gpu.watch(0x2000, 900)

        run_process(mix, conf="backend:malloc,stats_file:s.json")
        self.assertEqual(totals("s.json"), (1230, 4, 3))

    def test_a_process_that_used_no_device_writes_none(self):
        run_process(lambda gpu: gpu.configure("stats_file:s.json,record_file:t.csv"))
        self.assertEqual(os.listdir(), [])


class Names(InScratchFolder, unittest.TestCase):
    def test_the_rank_and_the_process_id_are_filled_in(self):
        pid = run_process(lambda gpu: gpu.alloc(1), conf="stats_file:%r-%p-%%p.json", RANK="3")
        stats = read_json(f"3-{pid}-%p.json")
        self.assertEqual((stats["rank"], stats["pid"]), (3, pid))

    def test_a_later_job_replaces_the_files_and_a_process_of_the_same_job_does_not(self):
        def run(size, job):
            conf = "stats_file:s.json,record_file:t.csv,failure_file:f.pickle"
            return run_process(
                lambda gpu: (gpu.alloc(size), gpu.failure_of(999 * MIB)),
                conf=conf,
                VRAMALLOC_JOB=job,
            )

        run(1, "job-12")
        run(2, "job-1")
        pid = run(3, "job-1")
        self.assertEqual(len(os.listdir()), 6)
        self.assertEqual((totals("s.json")[0], totals(f"s.{pid}.json")[0]), (2, 3))
        self.assertEqual((sizes_in("t.csv"), sizes_in(f"t.{pid}.csv")), ([2], [3]))
        self.assertEqual(pickle.loads(Path(f"f.{pid}.pickle").read_bytes())["pid"], pid)

    def test_ranks_that_are_given_one_name_each_keep_a_file(self):
        ready, go = os.pipe(), os.pipe()

        def work(gpu):
            gpu.alloc(1 + int(os.environ["RANK"]))
            os.write(ready[1], b"!")
            os.read(go[0], 1)
            time.sleep(0.02)  # a file's time is taken from a coarse clock

        conf = "stats_file:s.json,record_file:t.csv"
        ranks = [start_process(work, conf=conf, RANK=str(rank)) for rank in range(4)]
        for _ in ranks:
            os.read(ready[0], 1)
        os.write(go[1], b"!" * len(ranks))
        self.assertEqual([wait_for(rank) for rank in ranks], [0] * 4)
        self.assertEqual(sorted(totals(path)[0] for path in Path().glob("s*json")), [1, 2, 3, 4])
        self.assertEqual(sorted(sizes_in(path)[0] for path in Path().glob("t*csv")), [1, 2, 3, 4])

    @on_gpu()
    def test_a_file_that_cannot_be_written_is_refused_when_it_is_named(self, gpu):
        for settings, cause in [
            ("stats_file:missing/s.json", "stats_file: cannot write .*No such file"),
            ("record_file:.", "record_file: cannot write .*Is a directory"),
            ("failure_file:same,stats_file:same", "name the same file"),
        ]:
            with self.assertRaisesRegex(StatusError, cause) as refusal:
                gpu.configure(f"history:9,{settings}")
            self.assertEqual(refusal.exception.status, INVALID_OPTION)
        gpu.alloc(1)
        self.assertEqual((gpu.history(), os.listdir()), ([], []))


class FailureFile(InScratchFolder, unittest.TestCase):
    @on_gpu(conf="failure_file:oom.json")
    def test_it_holds_the_first_failure_with_its_message(self, gpu):
        gpu.alloc(200 * MIB, tag="weights")
        self.assertEqual(os.listdir(), [])
        message, _, last_line = gpu.failure_of(60 * MIB, tag="batch").rpartition("\n")
        self.assertIn(f"is in '{Path('oom.json').resolve()}'", last_line)
        self.assertNotIn("oom.json", gpu.failure_of(70 * MIB))
        snapshot = read_json("oom.json")
        failure = snapshot["device_traces"][0][0]
        self.assertEqual(
            [failure[key] for key in ("action", "size", "device_free", "tag", "user_metadata")],
            ["oom", 60 * MIB, 56 * MIB, "batch", message],
        )
        self.assertEqual(snapshot["segments"][0]["blocks"][0]["tag"], "weights")

    @on_gpu(conf="failure_file:/dev/full")
    def test_the_message_says_if_it_could_not_be_written(self, gpu):
        self.assertRegex(gpu.failure_of(999 * MIB), "There is no snapshot: .*No space left")


class Dump(InScratchFolder, unittest.TestCase):
    @on_gpu()
    def test_it_replaces_the_file_behind_a_link_and_keeps_its_mode(self, gpu):
        Path("real").write_text("x" * 9999)
        Path("real").chmod(0o600)
        Path("link").symlink_to("real")
        gpu.dump("link", STATS)
        self.assertEqual(Path("real").read_text(), gpu.describe(STATS))
        self.assertEqual(Path("real").stat().st_mode & 0o777, 0o600)

    @on_gpu()
    def test_a_failure_names_its_cause_and_loses_nothing(self, gpu):
        Path("old").write_text("precious")
        os.mkfifo("unread")
        for path, format, status, cause in [
            ("old", 99, INVALID_ARGUMENT, "no format 99"),
            ("old", -1, INVALID_ARGUMENT, "no format -1"),
            ("", STATS, INVALID_ARGUMENT, "empty"),
            ("missing/file", STATS, SYSTEM, "'missing/file': No such file"),
            (".", STATS, SYSTEM, "Is a directory"),
            ("unread", STATS, SYSTEM, "'unread'"),
        ]:
            with self.assertRaisesRegex(StatusError, cause) as refusal:
                gpu.dump(path, format)
            self.assertEqual(refusal.exception.status, status)
        self.assertEqual(sorted(os.listdir()), ["old", "unread"])
        self.assertEqual(Path("old").read_text(), "precious")

    @on_gpu()
    def test_standard_output_keeps_what_comes_before_and_after(self, gpu):
        os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), 1)
        os.write(1, b"before ")
        gpu.dump("/dev/stdout", STATS)
        os.write(1, b"after")
        self.assertEqual(Path("log").read_text(), f"before {gpu.describe(STATS)}after")

    @on_gpu()
    def test_a_reader_that_has_gone_does_not_end_the_program(self, gpu):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        reader, writer = os.pipe()
        os.close(reader)
        with self.assertRaisesRegex(StatusError, "Broken pipe"):
            gpu.dump(f"/dev/fd/{writer}", STATS)
