"""Says what a run's figures came from."""

import os
import platform
import re
import subprocess
from pathlib import Path

from suite.build import ROOT, Build


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def commit() -> str:
    git = ("git", "-C", str(ROOT))
    changed = _output(*git, "status", "--porcelain", "src", "include")
    name = _output(*git, "rev-parse", "--short", "HEAD") or "unknown"
    return f"{name} with changes" if changed else name


def cores() -> int:
    return len(os.sched_getaffinity(0))


def is_busy() -> bool:
    return os.getloadavg()[0] > cores()


def description(build: Build) -> str:
    """With the load as the run starts, since other work spoils the times."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    compiler = _output(build.setting("CMAKE_CXX_COMPILER"), "--version").partition("\n")[0]
    processor = model[1] if model else platform.machine()
    return f"{cores()} cores of {processor}, load {os.getloadavg()[0]:.1f}, {compiler}"
