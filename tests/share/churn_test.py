"""Eight processes compete for a card while random ones are killed or stopped.

Usage: churn_test.py [BLOWS [SEED]]

Each process checks its own blocks, limit and guarantee, and ends if one is broken.
"""

import random
import signal
import sys
import time
import unittest
from collections import Counter
from pathlib import Path

from card import BACKENDS, MIB, CardTest, wait_until

BLOWS = int(sys.argv[1]) if len(sys.argv) > 1 else 40
SEED = int(sys.argv[2]) if len(sys.argv) > 2 else 1
CAPACITY = 512 * MIB
GUARANTEE = 96 * MIB
MOST_STOPPED = 3
# Each time, everyone who runs must get on while the stopped ones stay stopped.
BLOWS_PER_ROLL_CALL = 25


class Churn(CardTest):
    def setUp(self):
        self.random = random.Random(SEED)
        self.board = self.card(CAPACITY)
        self.tally = Counter()
        self.stopped = []
        # It comes first and is never killed, so its guarantee holds throughout.
        self.elder = self.board.join(f"limit:{2 * GUARANTEE},guarantee:{GUARANTEE}")
        self.descriptors = self.elder.descriptors()
        self.elder.ask("compete", SEED, 2 * GUARANTEE, GUARANTEE)
        self.tenants = [self.elder, *(self.recruit() for _ in range(7))]

    def recruit(self):
        limit = self.random.choice([96, 160, 256]) * MIB
        guarantee = self.random.choice([0, 0, 32 * MIB])
        backend = self.random.choice(["vmm", *BACKENDS])
        tenant = self.board.launch(f"limit:{limit},guarantee:{guarantee},backend:{backend}")
        tenant.ask("compete", self.random.getrandbits(32), limit, 0)
        return tenant

    def note(self, tenant):
        counts = tenant.ask("counts")
        self.tally.update(served=counts["served"], refused=counts["refused"])

    def strike(self):
        if self.stopped and (len(self.stopped) == MOST_STOPPED or self.random.random() < 0.5):
            self.stopped.pop(0).go_on()
        victim = self.random.choice(self.tenants)
        if victim not in self.stopped and (victim is self.elder or self.random.random() < 0.5):
            victim.stop()
            self.stopped.append(victim)
            self.tally["stopped"] += 1
        elif victim is self.elder:
            self.strike()
        else:
            self.replace(victim)
            self.tally["killed"] += 1

    def replace(self, victim):
        if victim in self.stopped:
            self.stopped.remove(victim)
        else:
            self.note(victim)
        self.assertEqual(victim.kill(), -signal.SIGKILL)
        self.board.tenants.remove(victim)
        self.tenants[self.tenants.index(victim)] = self.recruit()

    def call_the_roll(self):
        def requests(tenant):
            counts = tenant.ask("counts")
            return counts["served"] + counts["refused"]

        running = [tenant for tenant in self.tenants if tenant not in self.stopped]
        start = time.monotonic()
        for tenant, goal in [(tenant, requests(tenant) + 3) for tenant in running]:
            wait_until(lambda t=tenant, g=goal: requests(t) >= g, f"process {tenant.pid} gets on")
        self.slowest_roll_call = max(self.slowest_roll_call, time.monotonic() - start)

    def sockets(self, prefix):
        return Path("/proc/net/unix").read_text(encoding="utf-8").count(prefix)

    def test_survivors_get_on_and_nothing_stale_is_left(self):
        self.slowest_roll_call = 0.0
        for blow in range(1, BLOWS + 1):
            self.strike()
            time.sleep(self.random.uniform(0, 0.04))
            if blow % BLOWS_PER_ROLL_CALL == 0:
                self.call_the_roll()
        while self.stopped:
            self.stopped.pop().go_on()
        self.call_the_roll()
        for tenant in reversed(self.tenants):
            self.note(tenant)
            tenant.ask("retire")
            tenant.ask("check")
            if tenant is not self.elder:
                self.assertEqual(tenant.leave(), 0)
        print(dict(self.tally), f"slowest roll call {self.slowest_roll_call:.1f} s")
        self.assertGreater(self.tally["served"], self.tally["refused"])

        # No claim, connection, mapping or name of the departed is left.
        self.elder.ask("configure", "limit:0")
        self.assertTrue(self.elder.allocate(CAPACITY), self.elder.error())
        self.assertEqual([seen["pid"] for seen in self.board.top()["processes"]], [self.elder.pid])
        prefix = self.board.seat_prefix()
        wait_until(lambda: self.sockets(prefix) == 1, "only the elder's seat is left")
        maps = Path(f"/proc/{self.elder.pid}/maps").read_text(encoding="utf-8")
        self.assertEqual(maps.count(prefix), 1)
        wait_until(lambda: self.elder.descriptors() == self.descriptors, "its connections close")
        self.assertEqual(self.elder.leave(), 0)
        self.assertEqual(self.sockets(prefix), 0)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
