"""Runs unmodified CUDA frameworks on the simulated GPU, with kernels as no-ops.

    python tests/frameworks/rig BUILD_FOLDER [PYTHON ARGUMENTS]

Memory, streams, events, captures and IPC go to the simulator. cuBLAS, cuDNN and NVRTC cannot start
over it, so stand-ins take their place: the functions in *.c here, and for each other one that
PyTorch imports, a stub that reports success. A runtime call that the simulator lacks fails.
"""

import fcntl
import hashlib
import importlib.util
import os
import re
import subprocess
import sysconfig
from pathlib import Path

HERE = Path(__file__).parent
PACKAGES = Path(sysconfig.get_paths()["purelib"])
TORCH = importlib.util.find_spec("torch")
IMPORTED = re.compile(r" U ((?:cublas|cudnn|cuda)[A-Z]\w*)")
SOURCES = ("cublas.c", "cudnn.c", "runtime.c")
NOT_SUPPORTED = 801  # cudaErrorNotSupported


def _stubs() -> str:
    if TORCH is None:
        return ""
    libraries = sorted(Path(TORCH.origin).parent.glob("lib/lib*.so"))
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", *libraries], text=True)
    return "".join(
        f"__attribute__((weak)) int {name}(void) "
        f"{{ return {NOT_SUPPORTED if name.startswith('cuda') else 0}; }}\n"
        for name in sorted(set(IMPORTED.findall(listing)))
    )


def _compile(output: Path, *arguments: str | Path) -> None:
    includes = [PACKAGES / "nvidia/cu13/include", PACKAGES / "nvidia/cudnn/include"]
    # NVIDIA's runtime wheel lacks the crt/ folder that its own headers include.
    includes.append(PACKAGES / "triton/backends/nvidia/include")
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-Wno-deprecated-declarations"]
    flags += [f"-isystem{folder}" for folder in includes]
    subprocess.run(
        ["cc", *flags, f"-Wl,-soname,{output.name}", "-o", output, *arguments], check=True
    )


def _stand_ins(build: Path) -> list[Path]:
    """Builds them once for each set of sources and of installed releases."""
    releases = sorted(path.name for path in PACKAGES.glob("*.dist-info"))
    sources = [path.read_text() for path in sorted(HERE.glob("*.*"))]
    inputs = (TORCH and TORCH.origin, releases, sources)
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    folder = build / "frameworks" / key
    folder.mkdir(parents=True, exist_ok=True)
    maths, nvrtc = folder / "libstand_ins.so", folder / "libnvrtc.so.13"
    with (folder / "built").open("a") as built:
        fcntl.flock(built, fcntl.LOCK_EX)
        if os.fstat(built.fileno()).st_size == 0:
            (folder / "stubs.c").write_text(_stubs())
            _compile(maths, folder / "stubs.c", *(HERE / name for name in SOURCES))
            # Some frameworks open NVRTC by its name, so its stand-in must bear that.
            _compile(nvrtc, HERE / "nvrtc.c", "-Wl,--default-symver")
            built.write("yes\n")
    return [maths, nvrtc]


def environment(build: Path) -> dict[str, str]:
    """This process's variables, changed so that its Python runs on the rig of a CMake build."""
    build = build.absolute()
    simulator = build / "lib/vramalloc/sim"
    runtime = simulator / "libcudart.so.13"
    if not runtime.exists():
        raise SystemExit(f"{runtime} is missing: run ./dev build first")
    # PyTorch's libraries find NVIDIA's by an RPATH, which only a preload beats.
    preloads = [runtime, *_stand_ins(build)]
    variables = {
        "VRAMALLOC_CACHE_DIR": str(build / "frameworks/adapters"),
        "OMP_NUM_THREADS": "1",
        **os.environ,
        "RIG_BUILD": str(build),
        "TORCH_CUDNN_V8_API_DISABLED": "1",  # the older API has few calls to stand in for
        "CUPY_ACCELERATORS": "",
    }
    # By name, since LD_PRELOAD cannot hold a path with a space.
    for name, entries in {
        "LD_PRELOAD": [path.name for path in preloads],
        "LD_LIBRARY_PATH": [simulator, preloads[1].parent],
        "PYTHONPATH": [build / "lib/vramalloc/python"],
    }.items():
        variables[name] = ":".join(filter(None, [*map(str, entries), os.environ.get(name)]))
    return variables
