"""What the library calls in Python: the out-of-memory callback, and for the history's frames."""

import json
import sys
import unittest
from unittest import mock

import vramalloc
from support import GIB, MIB, Case
from vramalloc import DeviceBuffer


class OutOfMemory(Case):
    def test_what_it_frees_serves_the_request(self):
        spare = [DeviceBuffer(300 * MIB) for _ in range(3)]
        calls = []

        def drop_one(*arguments):
            calls.append(arguments)
            return spare.pop()

        self.assertIsNone(vramalloc.set_oom_callback(drop_one))
        DeviceBuffer(600 * MIB)
        self.assertEqual(calls, [(0, 600 * MIB, 1), (0, 600 * MIB, 2)])
        self.assertIs(vramalloc.set_oom_callback(None), drop_one)
        with self.assertRaises(vramalloc.OutOfMemoryError):
            DeviceBuffer(GIB)
        self.assertEqual(len(calls), 2)

    def test_what_it_raises_is_reported_and_the_request_fails(self):
        held = DeviceBuffer(600 * MIB)
        vramalloc.set_oom_callback(lambda *_: 1 / 0)
        reported = []
        hook = mock.patch.object(sys, "unraisablehook", lambda one: reported.append(one.exc_type))
        with hook, self.assertRaises(vramalloc.OutOfMemoryError):
            DeviceBuffer(held.size)
        self.assertEqual(reported, [ZeroDivisionError])

    def test_an_interrupt_is_not_lost(self):
        code = """
            import signal, time, vramalloc
            signal.signal(signal.SIGINT, signal.default_int_handler)
            held = vramalloc.DeviceBuffer(600 << 20)
            vramalloc.set_oom_callback(lambda *_: signal.raise_signal(signal.SIGINT))
            try:
                vramalloc.DeviceBuffer(held.size)
            except KeyboardInterrupt:
                print("interrupted")
        """
        self.assert_prints("interrupted", code)


class History(Case):
    def test_events_have_python_frames_innermost_first(self):
        def größe():
            return DeviceBuffer(4242)

        vramalloc.configure(history=100, stacks=True)
        größe()
        events = json.loads(vramalloc.describe("snapshot"))["device_traces"][0]
        (event,) = (one for one in events if (one["action"], one["size"]) == ("alloc", 4242))
        mine = [
            (one["name"], one["line"]) for one in event["frames"] if one["filename"] == __file__
        ]
        first = größe.__code__.co_firstlineno
        caller = "test_events_have_python_frames_innermost_first"
        self.assertEqual(mine[:2], [("größe", first + 1), (caller, first + 4)])

    def test_daemon_threads_may_allocate_through_the_exit(self):
        code = """
            import threading, vramalloc
            running = threading.Barrier(4)
            def churn():
                running.wait()
                while True:
                    vramalloc.DeviceBuffer(512)
            for _ in range(3):
                threading.Thread(target=churn, daemon=True).start()
            running.wait()
            while vramalloc.stats().hits < 50:
                pass
            print("done")
        """
        self.assert_prints("done", code, VRAMALLOC_CONF="history:100,stacks:on")


if __name__ == "__main__":
    unittest.main()
