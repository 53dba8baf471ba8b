"""What the package's tests share. They run on two simulated devices, of 1 GiB and 512 MiB."""

import ctypes
import gc
import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

import vramalloc

MIB = 1 << 20
GIB = 1 << 30
ROOT = Path(__file__).resolve().parents[2]

simulator = ctypes.CDLL("libcuda.so.1")
simulator.vramsim_finding.restype = ctypes.c_char_p


def fail_next(function, nth=1, result=1):
    count = ctypes.c_uint64
    simulator.vramsim_fail(function.encode(), count(nth), count(1), result)


def contents(buffer):
    """A simulated device's memory can be read on the host."""
    return ctypes.string_at(buffer.ptr, buffer.size)


def run_python(code, **variables):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    environment = {**os.environ, **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


class Case(unittest.TestCase):
    """Starts with an empty cache, and ends with no block left and nothing for the judge."""

    def setUp(self):
        vramalloc.trim()
        vramalloc.reset_peaks()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def tearDown(self):
        vramalloc.set_oom_callback(None)
        vramalloc.configure(limit=0, history=0, spill=0)
        gc.collect()
        self.assertEqual([vramalloc.stats(device).live_blocks for device in (0, 1)], [0, 0])
        self.assertIsNone(simulator.vramsim_finding(ctypes.c_size_t(0)))

    def assert_prints(self, expected, code, **variables):
        done = run_python(code, **variables)
        self.assertEqual((done.stderr, done.stdout.strip(), done.returncode), ("", expected, 0))
