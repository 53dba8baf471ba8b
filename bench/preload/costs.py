"""The preload library's cost: per intercepted pair, and at the start of a process without CUDA."""

import argparse
import json
import os
import resource
import subprocess
from pathlib import Path

WAYS = {
    "no preload": None,
    "default": [],
    "--quiet": ["--quiet"],
    "--async-free": ["--async-free"],
    "--backend vmm": ["--backend", "vmm"],
    "--no-cache": ["--no-cache"],
}
PAIRS = {"plain_pairs": "cudaMalloc", "async_pairs": "cudaMallocAsync"}
MOST_START_UP_MS = 5


def clean_environment() -> dict[str, str]:
    ours = ("VRAMALLOC_", "LD_PRELOAD")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def print_pairs(build: Path, seconds: float) -> None:
    program = [str(build / "bench/preload/pairs"), "--benchmark_format=json"]
    program += [f"--benchmark_min_time={seconds}", "--benchmark_repetitions=3"]
    environment = clean_environment() | {
        "LD_LIBRARY_PATH": str(build / "lib/vramalloc/sim"),
        "VRAMALLOC_SIM": "bytes:off,judge:off,lag:0",
    }
    print("One 4 MiB allocation and its free. CPU time includes the simulator's, for each call.")
    print(f"{'pair':<17}{'vramalloc run':<15}{'ns':>8}{'driver calls':>14}{'on memory':>11}")
    for name, label in PAIRS.items():
        for way, flags in WAYS.items():
            launcher = [] if flags is None else [str(build / "bin/vramalloc"), "run", *flags, "--"]
            command = [*launcher, *program, f"--benchmark_filter={name}"]
            run = subprocess.run(command, env=environment, capture_output=True, check=True)
            rows = json.loads(run.stdout)["benchmarks"]
            if any(row.get("error_occurred") for row in rows):
                raise SystemExit(f"{label}, {way}: a CUDA call failed")
            median = next(row for row in rows if row.get("aggregate_name") == "median")
            print(
                f"{label:<17}{way:<15}{median['cpu_time']:>8.0f}"
                f"{median['driver_calls']:>14.1f}{median['memory_calls']:>11.1f}"
            )


def start_up_ms(variables: dict[str, str], starts: int) -> float:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = cpu_seconds()
    for _ in range(starts):
        subprocess.run(["true"], env=clean_environment() | variables, check=True)
    return (cpu_seconds() - before) * 1000 / starts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=Path("build/release"))
    parser.add_argument("--quick", action="store_true", help="too short for steady figures")
    arguments = parser.parse_args()
    build = arguments.build_dir.resolve()
    print_pairs(build, 0.002 if arguments.quick else 0.1)

    starts = 50 if arguments.quick else 500
    preload = {"LD_PRELOAD": str(build / "lib/libvramalloc_preload.so")}
    added = start_up_ms(preload, starts) - start_up_ms({}, starts)
    print(f"\nA process that never uses CUDA takes {added:.2f} ms more CPU time to start.")
    if added > MOST_START_UP_MS:
        raise SystemExit(f"That is over {MOST_START_UP_MS} ms.")


if __name__ == "__main__":
    main()
