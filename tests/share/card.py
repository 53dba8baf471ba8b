"""A simulated card that several processes share, and the processes on it."""

import json
import os
import select
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

BUILD = Path(os.environ.get("BUILD", Path(__file__).resolve().parents[2] / "build" / "release"))
PROGRAMS = BUILD / "tests" / "bin"
COMMAND = BUILD / "bin" / "vramalloc"
MIB = 2**20
GIB = 2**30
BACKENDS = ["vmm", "malloc", "async"]
# Far beyond the library's longest wait, so that only a hang reaches it.
HANG_SECONDS = 60


def wait_until(holds, what):
    deadline = time.monotonic() + HANG_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.005)


class Tenant:
    """Drives tenant.cpp, which lists the commands."""

    def __init__(self, arguments, environment):
        self.process = subprocess.Popen(
            [PROGRAMS / "tenant", *arguments],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.pid = self.process.pid

    def send(self, *words):
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")

    def has_answered(self, seconds):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def answer(self):
        assert self.has_answered(HANG_SECONDS), f"process {self.pid} hangs"
        line = self.process.stdout.readline()
        assert line, f"process {self.pid} ended with {self.process.wait()}"
        return json.loads(line)

    def ask(self, *words):
        self.send(*words)
        return self.answer()

    def allocate(self, size):
        """The block's number, or 0 if there is no memory."""
        return self.ask("allocate", size)["block"]

    def hold(self, size):
        block = self.allocate(size)
        assert block, self.error()
        return block

    def cache(self, size):
        self.ask("free", self.hold(size))
        self.ask("sync")

    def physical(self):
        return self.ask("counts")["physical"]

    def error(self):
        return self.ask("error")["error"]

    def descriptors(self):
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        self.await_stop()

    def await_stop(self):
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def go_on(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        return self.leave()

    def leave(self):
        """Lets it return from main, and gives its exit status."""
        self.process.stdin.close()
        self.process.stdout.close()
        return self.process.wait(HANG_SECONDS)


class Card:
    def __init__(self, capacity="1GiB", settings=""):
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name)
        self.settings = f"card:{self.path / 'card'},capacity:{capacity},{settings}"
        self.tenants = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for tenant in self.tenants:
            tenant.kill()
        self.folder.cleanup()

    def environment(self, options="", settings=""):
        return {
            **os.environ,
            "LD_LIBRARY_PATH": str(BUILD / "lib" / "vramalloc" / "sim"),
            "VRAMALLOC_SIM": f"{self.settings},{settings}",
            "VRAMALLOC_CONF": options,
            "LC_ALL": "C.UTF-8",
        }

    def launch(self, options="", arguments=()):
        """A process that shares unless the options say otherwise. It has not joined yet."""
        stamps = ["--no-stamps"] if "bytes:off" in self.settings else []
        self.tenants.append(Tenant([*stamps, *arguments], self.environment(f"share:on,{options}")))
        return self.tenants[-1]

    def join(self, options="", arguments=()):
        tenant = self.launch(options, arguments)
        tenant.ask("start")
        return tenant

    def run(self, *arguments, options="", settings=""):
        return subprocess.run(
            list(map(str, arguments)),
            env=self.environment(options, settings),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=HANG_SECONDS,
            check=False,
        )

    def top(self, settings=""):
        result = self.run(COMMAND, "top", "--json", settings=settings)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["devices"][0]

    def seat_prefix(self):
        return f"vramalloc-{os.geteuid()}-{self.top()['uuid']}-"


class CardTest(unittest.TestCase):
    def card(self, capacity="1GiB", settings=""):
        card = Card(capacity, settings)
        self.addCleanup(card.__exit__)
        return card
