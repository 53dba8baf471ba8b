import json
import unittest
from pathlib import Path

from rig import MIB, PARTS, InScratchFolder, run_program

CARD = "devices:2,display:300MiB,reserve:200MiB,context_overhead:400MiB"


def doctor(*flags, conf=""):
    return run_program("bin/vramalloc", "doctor", "--simulate", *flags, sim=CARD, conf=conf)


class Doctor(InScratchFolder, unittest.TestCase):
    def test_it_shows_what_the_display_and_a_context_take_on_each_device(self):
        devices = json.loads(doctor("--json").stdout)["devices"]
        self.assertEqual([device["breakdown"]["device"] for device in devices], [0, 1])
        parts = devices[0]["breakdown"]
        self.assertEqual(sum(parts[f"{part}_bytes"] for part in PARTS), parts["total_bytes"])
        self.assertEqual(
            [parts[f"{part}_bytes"] for part in ("outside", "other_processes", "driver_reserve")],
            [400 * MIB, 300 * MIB, 200 * MIB],
        )
        self.assertRegex(doctor().stdout, r"\nDevice 0 has(.|\n)*outside vramalloc +400.00 MiB")

    def test_it_checks_a_jobs_files_and_leaves_them_alone(self):
        for name in ("trace", "stats"):
            Path(name).write_text("precious")
        self.assertEqual(doctor(conf="record_file:trace,stats_file:stats").returncode, 0)
        self.assertEqual([path.read_text() for path in Path().iterdir()], ["precious"] * 2)
        refused = doctor(conf="stats_file:missing/stats")
        self.assertEqual(refused.returncode, 2)
        self.assertIn("option stats_file: cannot write", refused.stdout)
