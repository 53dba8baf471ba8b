"""Tags, a block's peak, loading a file, pausing and the largest batch. It needs no framework.

LD_LIBRARY_PATH=build/release/lib/vramalloc/sim PYTHONPATH=build/release/lib/vramalloc/python \\
    python3 examples/python/tour.py
"""

import tempfile

import vramalloc

MIB = 1 << 20


def step(batch: int) -> None:
    """Stands for a model whose eight layers each keep 6 MiB a sample until the step ends."""
    with vramalloc.tag("activations"):
        kept = [vramalloc.DeviceBuffer(batch * 6 * MIB) for _ in range(8)]
    kept.clear()


def main() -> None:
    with tempfile.NamedTemporaryFile() as file, vramalloc.tag("weights", pausable=True):
        file.truncate(64 * MIB)
        weights = vramalloc.load_file(file.name)
    print(f"Loaded {weights.size // MIB} MiB of weights.")

    with vramalloc.measure_peak() as peak:
        step(4)
    print(f"A step of 4 samples adds {peak.added // MIB} MiB.")
    print(f"The largest batch is {vramalloc.find_max_batch(step)}.")

    paused = vramalloc.pause("weights")
    print(f"With {paused.paused_bytes // MIB} MiB paused, it is {vramalloc.find_max_batch(step)}.")
    vramalloc.resume("weights")

    print(vramalloc.summary())


if __name__ == "__main__":
    main()
