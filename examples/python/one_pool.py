"""PyTorch and Numba take turns with three quarters of a card, which two caches could not do.

With a GPU, run it as it is. Without: python tests/frameworks/rig build/release THIS_FILE
"""

import torch
import vramalloc.numba
import vramalloc.torch
from numba import cuda


def main() -> None:
    vramalloc.torch.enable()
    vramalloc.numba.enable()
    size = vramalloc.breakdown().free * 3 // 4
    for _ in range(3):
        tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
        del tensor
        array = cuda.device_array(size, "u1")
        del array
    peak = vramalloc.stats().reserved.peak
    print(f"Each took {size >> 20} MiB three times; together they reserved {peak >> 20} MiB.")


if __name__ == "__main__":
    main()
