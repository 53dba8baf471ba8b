"""Fetches the peers from their makers' packages, and builds an adapter for each."""

import fnmatch
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from suite.build import BENCH, ROOT, BenchError, Build


@dataclass(frozen=True)
class Package:
    name: str
    members: tuple[str, ...]  # patterns of the files to unpack
    companion: str = ""  # a dependency, fetched at the version that the package asks for
    includes: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()


PACKAGES = {
    "torch": Package(
        "torch",
        ("torch/lib/libc10*", "torch/include/c10/*", "torch/include/torch/headeronly/*"),
        includes=("torch/include",),
        libraries=("torch/lib/libc10.so", "torch/lib/libc10_cuda.so"),
    ),
    "rmm": Package(
        "librmm-cu13",
        ("*/include/*", "*/lib64/*.so"),
        companion="rapids-logger",
        includes=("librmm/include", "librmm/include/rapids", "rapids_logger/include"),
        libraries=("librmm/lib64/librmm.so", "rapids_logger/lib64/librapids_logger.so"),
    ),
    "cub": Package(
        "nvidia-cuda-cccl", ("nvidia/cu13/include/cccl/*",), includes=("nvidia/cu13/include/cccl",)
    ),
}

# What the peers call on a real device.
RUNTIME = Package("nvidia-cuda-runtime", ("nvidia/cu13/lib/libcudart.so.13",))


@dataclass(frozen=True)
class Plugin:
    path: Path
    version: str


def folder_of(package: Package) -> Path:
    peers = os.environ.get("VRAMALLOC_PEERS") or ROOT / ".deps/peers"
    return Path(peers).resolve() / package.name


def _run(command: list[str], what: str) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        raise BenchError(f"{what}: {error}") from error
    if done.returncode != 0:
        lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
        cause = next(
            (line for line in lines if re.search("error|undefined", line, re.I)), lines[-1]
        )
        raise BenchError(f"{what}: {cause}")


def _unpack(requirement: str, members: tuple[str, ...], into: Path) -> str:
    """Returns the wheel's metadata."""
    with tempfile.TemporaryDirectory(dir=into.parent) as downloads:
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary", ":all:"]
        _run([*pip, "--dest", downloads, requirement], f"cannot download {requirement}")
        with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
            names = wheel.namelist()
            for pattern in members:
                wheel.extractall(into, fnmatch.filter(names, pattern))
            return wheel.read(fnmatch.filter(names, "*.dist-info/METADATA")[0]).decode()


def _field(metadata: str, pattern: str) -> str:
    found = re.search(pattern, metadata, re.MULTILINE)
    return found[1].strip() if found else ""


def install(package: Package, update: bool) -> str:
    """Fetches the newest release, unless one is there already. Returns its name and version."""
    folder = folder_of(package)
    stamp = folder / "VERSION"
    if stamp.exists() and not update:
        return stamp.read_text()
    print(f"Fetching {package.name} into {folder}", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        fresh = Path(scratch) / "files"
        fresh.mkdir()
        metadata = _unpack(package.name, package.members, fresh)
        if package.companion:
            wanted = _field(metadata, rf"^Requires-Dist: ({package.companion}[^;\n]*)")
            _unpack(wanted or package.companion, package.members, fresh)
        (fresh / stamp.name).write_text(f"{package.name} {_field(metadata, r'^Version: (.*)')}")
        shutil.rmtree(folder, ignore_errors=True)
        fresh.rename(folder)
    return stamp.read_text()


def _compile_command(name: str, build: Build, output: Path) -> list[str]:
    package = PACKAGES[name]
    folder = folder_of(package)
    command = [build.setting("CMAKE_CXX_COMPILER"), "-std=c++20", "-O2", "-DNDEBUG", "-shared"]
    command += ["-fPIC", "-fvisibility=hidden", f"-I{ROOT / 'src'}", f"-I{BENCH}"]
    command += [f"-isystem{folder / include}" for include in package.includes]
    command += [f"-isystem{build.setting('VRAMALLOC_CUDA_INCLUDE_DIR')}"]
    command += [str(BENCH / "peers" / f"{name}.cpp"), "-o", str(output)]
    # Linked against the simulated runtime; on a real device the run path finds NVIDIA's.
    command += ["-Wl,-z,defs,--no-as-needed", str(build.simulator / "libcudart.so.13")]
    command += [f"-Wl,-rpath,{(folder_of(RUNTIME) / RUNTIME.members[0]).parent}"]
    for library in (folder / library for library in package.libraries):
        command += [str(library), f"-Wl,-rpath,{library.parent}"]
    return command


def prepare(name: str, build: Build, update: bool) -> Plugin:
    """Raises BenchError with the reason if the peer cannot be fetched or built."""
    version = install(PACKAGES[name], update)
    plugin = Plugin(build.folder / "bench/peers" / f"{name}.so", version)
    command = _compile_command(name, build, plugin.path)
    sources = [*sorted((BENCH / "peers").iterdir()), ROOT / "src/replay/allocator.h"]
    inputs = "".join([version, *command, *(source.read_text() for source in sources)])
    digest = hashlib.sha256(inputs.encode()).hexdigest()
    stamp = plugin.path.with_suffix(".inputs")
    if not (plugin.path.exists() and stamp.exists() and stamp.read_text() == digest):
        print(f"Building the adapter for {version}", file=sys.stderr)
        plugin.path.parent.mkdir(parents=True, exist_ok=True)
        _run(command, f"cannot build the adapter for {version}")
        stamp.write_text(digest)
    return plugin
