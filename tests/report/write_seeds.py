"""write_seeds.py FOLDER: gives each reader's fuzzer a folder of valid files to start from."""

import gzip
import json
import pickle
import sys
from pathlib import Path

import samples

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "traces"


def main():
    snapshots = [samples.torch_snapshot(), samples.crashed_snapshot(samples.GIB)]
    traces = [path.read_bytes() for path in sorted(FIXTURES.glob("*.csv"))]
    seeds = {
        "trace": [*traces, gzip.compress(traces[0]), traces[0].decode().encode("utf-16")],
        "rmm": [samples.RMM_LOG.encode()],
        "pickle": [pickle.dumps(one, protocol) for one in snapshots for protocol in (0, 2, 4)],
        "json": [json.dumps(one).encode() for one in [*snapshots, samples.torch_profile()]]
        + [path.read_bytes() for path in FIXTURES.glob("*.json")],
    }
    for reader, files in seeds.items():
        folder = Path(sys.argv[1]) / reader
        folder.mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(files):
            (folder / f"seed{number}").write_bytes(data)


if __name__ == "__main__":
    main()
