"""Where things are in the checkout and in a CMake build folder."""

from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ROOT = BENCH.parent


class BenchError(Exception):
    """A failure whose message is for the user."""


@dataclass(frozen=True)
class Build:
    folder: Path

    def program(self, name: str) -> Path:
        path = self.folder / "bin" / name
        if not path.exists():
            raise BenchError(f"{path} is missing: run ./dev bench, which builds it")
        return path

    @property
    def simulator(self) -> Path:
        return self.folder / "lib/vramalloc/sim"

    def setting(self, name: str) -> str:
        cache = self.folder / "CMakeCache.txt"
        for line in cache.read_text().splitlines():
            if line.startswith(f"{name}:"):
                return line.partition("=")[2]
        raise BenchError(f"{cache} does not set {name}")
