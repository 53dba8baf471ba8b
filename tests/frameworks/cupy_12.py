"""CuPy 12.3 on the rig: the last release whose CUDA runtime the simulator's can replace."""

import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict

REQUIREMENT = "cupy-cuda12x==12.3.0"
NEWEST_PYTHON = (3, 12)  # that it has wheels for
RUNTIME = "libcudart.so.12"
FROM_LIBRARY = re.compile(r" U (\w+)@(lib(?:cu|nv)\w+\.so\.\d+)")
FROM_DRIVER = re.compile(r" U (cu[A-Z]\w+)$", re.MULTILINE)

PRELUDE = """#define _GNU_SOURCE
#include <dlfcn.h>
static int not_supported(void) { return 801; }
#define FORWARD(name)                                           \\
  static void* find_##name(void) {                              \\
    void* found = dlvsym(RTLD_DEFAULT, #name, "libcudart.so.13"); \\
    return found ? found : not_supported;                       \\
  }                                                             \\
  int name(void) __attribute__((ifunc("find_" #name)));
#define REFUSE(name) int name(void) { return not_supported(); }
"""

# CUDA 13 made this struct longer.
POINTER_ATTRIBUTES = """
int cudaPointerGetAttributes(void* out, const void* pointer) {
  int (*newer)(void*, const void*) = dlvsym(RTLD_DEFAULT, __func__, "libcudart.so.13");
  long attributes[32];
  int error = newer(attributes, pointer);
  __builtin_memcpy(out, attributes, 24);
  return error;
}"""


def _stand_ins(folder, driver):
    """A runtime that forwards to the simulator's, and other libraries that refuse every call."""
    modules = sorted(folder.glob("cupy*/**/*.so"))
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", *modules], text=True)
    simulated = subprocess.check_output(["nm", "-D", "--defined-only", driver], text=True).split()
    lines = defaultdict(set)
    for name, library in FROM_LIBRARY.findall(listing):
        lines[library].add(f"{'FORWARD' if library == RUNTIME else 'REFUSE'}({name})")
    lines[RUNTIME] |= {
        f"REFUSE({one})" for one in FROM_DRIVER.findall(listing) if one not in simulated
    }
    lines[RUNTIME] ^= {"FORWARD(cudaPointerGetAttributes)", POINTER_ATTRIBUTES}
    return lines


def environment(build, scratch):
    """The rig's variables, changed so that Python finds this CuPy. Fetches it once."""
    folder = build / "frameworks" / f"{REQUIREMENT}-{sys.implementation.cache_tag}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        fresh = tempfile.mkdtemp(dir=folder.parent)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
        subprocess.run([*pip, "--only-binary=:all:", "--target", fresh, REQUIREMENT], check=True)
        os.rename(fresh, folder)
    for library, lines in _stand_ins(folder, build / "lib/vramalloc/sim/libcuda.so.1").items():
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{library},--default-symver", "-xc", "-"]
        source = PRELUDE + "\n".join(sorted(lines))
        subprocess.run(
            [*command, "-o", scratch / library, "-ldl"], input=source, text=True, check=True
        )
    variables = dict(os.environ)
    for name, first in {
        "PYTHONPATH": folder,
        "LD_LIBRARY_PATH": scratch,
        "LD_PRELOAD": RUNTIME,
    }.items():
        variables[name] = f"{first}:{variables[name]}"
    return variables
