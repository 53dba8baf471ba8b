"""The traces that there are, in groups."""

from dataclasses import dataclass
from pathlib import Path

from suite.build import BENCH, ROOT, BenchError

RECORDED = "recorded"
PUBLIC = "public"
SYNTHETIC = "synthetic"
NAMED = "named"
GROUPS = (RECORDED, PUBLIC, SYNTHETIC, NAMED)

PATTERNS = ("checkerboard", "growing-sizes", "pins", "kv-cache", "many-streams")
# Loops whose shapes repeat, so that an allocator should stop calling the driver.
REPEATING = ("gpt2-train-fixed", "ddp_train_v100")


@dataclass(frozen=True)
class Trace:
    name: str
    group: str
    source: str  # a file, or a pattern of harness/patterns.cpp


def _of_file(path: Path, group: str) -> Trace:
    return Trace(path.name.removesuffix(".gz").removesuffix(".csv"), group, str(path.resolve()))


def _in_folder(folder: Path, group: str) -> list[Trace]:
    return [_of_file(path, group) for path in sorted(folder.glob("*.csv.gz"))]


def in_project() -> list[Trace]:
    patterns = [Trace(name, SYNTHETIC, name) for name in PATTERNS]
    return _in_folder(BENCH / "traces", RECORDED) + patterns


def known() -> list[Trace]:
    """Those of the project, and any in shared/traces beside the checkout."""
    extra = ROOT.parent / "shared/traces"
    found = _in_folder(extra / RECORDED, RECORDED) + _in_folder(extra / PUBLIC, PUBLIC)
    return list({trace.name: trace for trace in found + in_project()}.values())


def choose(words: list[str]) -> list[Trace]:
    """Each word is "all", a group, a known trace's name or a file."""
    available = known()
    chosen: dict[str, Trace] = {}
    for word in words:
        matches = [trace for trace in available if word in ("all", trace.name, trace.group)]
        if not matches and Path(word).is_file():
            matches = [_of_file(Path(word), NAMED)]
        if not matches:
            raise BenchError(f"{word!r} is not a file, a trace's name or a group that has traces")
        for trace in matches:
            if chosen.setdefault(trace.name, trace).source != trace.source:
                raise BenchError(f"two traces are called {trace.name!r}: rename one")
    return list(chosen.values())
