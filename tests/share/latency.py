"""Times the hand-over between two processes that take turns at 6 GiB of a simulated 8 GiB card.

Usage: latency.py [ROUNDS]
"""

import statistics
import sys

from card import GIB, Card


def main(rounds):
    times = {"whole request": [], "in the simulated driver": [], "outside it": [], "modelled": []}
    with Card("8GiB", "bytes:off") as card:
        pair = [card.join(), card.join()]
        for tenant in pair:
            tenant.ask("time_driver")
        pair[1].cache(6 * GIB)
        for asker in pair * rounds:
            before = [tenant.ask("counts") for tenant in pair]
            answer = asker.ask("allocate", 6 * GIB)
            assert answer["block"], asker.error()
            after = [tenant.ask("counts") for tenant in pair]
            driver, modelled = (
                sum(new[key] - old[key] for old, new in zip(before, after, strict=True))
                for key in ["driver_ns", "modelled_ns"]
            )
            figures = [answer["ns"], driver, answer["ns"] - driver, modelled]
            for series, nanoseconds in zip(times.values(), figures, strict=True):
                series.append(nanoseconds / 1e6)
            asker.ask("free", answer["block"])
            asker.ask("sync")
    print(f"{2 * rounds} hand-overs{'median':>22}{'worst':>11}")
    for name, series in times.items():
        print(f"{name:25}{statistics.median(series):8.2f} ms{max(series):8.2f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
