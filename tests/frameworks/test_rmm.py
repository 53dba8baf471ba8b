"""Builds rmm_containers.cpp against the newest librmm, which the benchmarks' code fetches."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
sys.path.append(str(ROOT / "bench"))

from suite import peers  # noqa: E402


def test_containers_allocate_through_the_adapter(tmp_path):
    rmm, build = peers.PACKAGES["rmm"], Path(os.environ["RIG_BUILD"])
    peers.install(rmm, update=False)
    folder = peers.folder_of(rmm)
    settings = (build / "CMakeCache.txt").read_text().splitlines()
    cuda = next(line for line in settings if line.startswith("VRAMALLOC_CUDA_INCLUDE_DIR:"))

    command = ["c++", "-std=c++20", "-Wall", "-Wextra", "-Werror", HERE / "rmm_containers.cpp"]
    command += [f"-I{ROOT / 'include'}", f"-I{ROOT / 'src/sim/include'}"]
    command += [f"-isystem{folder / include}" for include in rmm.includes]
    command += [f"-isystem{cuda.partition('=')[2]}", "-o", tmp_path / "program"]
    ours = ("libvramalloc.so.0", "vramalloc/sim/libcudart.so.13", "vramalloc/sim/libcuda.so.1")
    for library in [
        *(folder / one for one in rmm.libraries),
        *(build / "lib" / one for one in ours),
    ]:
        command += [library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(command, check=True)
    variables = {**os.environ, "VRAMALLOC_SIM": "capacity:256MiB"}
    subprocess.run([tmp_path / "program"], env=variables, check=True, timeout=300)
