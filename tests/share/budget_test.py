"""Limits and guarantees split a card, and can change while its processes run."""

import unittest

from card import BACKENDS, COMMAND, MIB, CardTest


class Budgets(CardTest):
    def test_others_leave_a_guarantee_free_and_its_owner_can_take_it(self):
        for backend in BACKENDS:
            with self.subTest(backend):
                card = self.card()
                owner = card.join(f"guarantee:25%,backend:{backend}")
                other = card.join(f"backend:{backend}")
                self.assertFalse(other.allocate(770 * MIB))
                self.assertFalse(other.ask("allocate_stable", 770 * MIB)["block"])
                other.hold(768 * MIB)
                self.assertFalse(other.allocate(2 * MIB))
                self.assertTrue(owner.allocate(256 * MIB))

    def test_a_refusal_names_the_guarantee(self):
        card = self.card()
        card.join("guarantee:512MiB")
        other = card.join()
        self.assertFalse(other.allocate(600 * MIB))
        self.assertIn("guarantee", other.error())

    def test_two_that_grow_at_once_do_not_both_count_on_the_same_free_memory(self):
        for backend, command, function in [
            ("vmm", "allocate", "cuMemCreate"),
            ("vmm", "allocate_stable", "cuMemCreate"),
            ("malloc", "allocate", "cuMemAlloc"),
            ("async", "allocate", "cuMemAllocFromPoolAsync"),
        ]:
            with self.subTest(backend=backend, command=command):
                card = self.card()
                owner, slow = card.join("guarantee:600MiB"), card.join(f"backend:{backend}")
                slow.ask("stop_at", function)
                slow.send(command, 400 * MIB)
                slow.await_stop()
                quick = card.join()
                quick.send("allocate", 400 * MIB)
                quick.has_answered(0.1)
                slow.go_on()
                self.assertTrue(slow.answer()["block"])
                self.assertFalse(quick.answer()["block"])
                self.assertTrue(owner.allocate(600 * MIB))

    def test_what_the_owner_holds_counts_towards_its_guarantee(self):
        card = self.card()
        card.join("guarantee:256MiB").hold(200 * MIB)
        self.assertTrue(card.join().allocate(768 * MIB))

    def test_the_owner_gives_only_the_cache_beyond_its_guarantee(self):
        card = self.card()
        owner, other = card.join("guarantee:256MiB"), card.join()
        owner.cache(900 * MIB)
        other.hold(768 * MIB)
        self.assertFalse(other.allocate(32 * MIB))
        self.assertEqual(owner.physical(), 256 * MIB)

    def test_a_newcomers_guarantee_is_cleared_of_cache_before_warm_calls_can_use_that(self):
        card = self.card()
        earlier = card.join()
        earlier.cache(1000 * MIB)
        owner = card.join("guarantee:512MiB")
        self.assertFalse(earlier.allocate(600 * MIB))
        self.assertTrue(owner.allocate(512 * MIB))

    def test_a_guarantee_holds_while_its_owner_is_stopped_and_ends_with_it(self):
        card = self.card()
        owner = card.join("guarantee:512MiB")
        owner.stop()
        other = card.join()
        self.assertFalse(other.allocate(600 * MIB))
        owner.kill()
        self.assertTrue(other.allocate(1024 * MIB))

    def test_a_paused_owner_can_count_on_resuming(self):
        card = self.card(settings="bytes:off")
        owner, other = card.join("guarantee:64MiB"), card.join()
        owner.hold(64 * MIB)
        owner.ask("pause")
        self.assertFalse(other.allocate(1000 * MIB))
        other.hold(960 * MIB)
        self.assertEqual(owner.ask("resume")["status"], 0)

    def test_resuming_leaves_other_guarantees_alone(self):
        card = self.card("128MiB")
        paused = card.join()
        paused.hold(64 * MIB)
        paused.ask("pause")
        owner = card.join("guarantee:100MiB")
        self.assertNotEqual(paused.ask("resume")["status"], 0)
        owner.kill()
        self.assertEqual(paused.ask("resume")["status"], 0)
        paused.ask("check")

    def test_a_guarantee_can_change(self):
        card = self.card()
        owner, other = card.join(), card.join()
        other.cache(1000 * MIB)
        self.assertEqual(owner.ask("configure", "guarantee:512MiB")["status"], 0)
        self.assertLessEqual(other.physical(), 512 * MIB)
        self.assertFalse(other.allocate(600 * MIB))
        owner.ask("configure", "guarantee:0")
        self.assertTrue(other.allocate(1024 * MIB))

    def test_a_limit_can_change(self):
        card = self.card()
        tenant = card.join("limit:50%")
        self.assertEqual(tenant.ask("start")["limit"], 512 * MIB)
        self.assertFalse(tenant.allocate(600 * MIB))
        tenant.ask("configure", "limit:700MiB")
        tenant.cache(600 * MIB)
        tenant.hold(100 * MIB)
        tenant.ask("configure", "limit:200MiB")
        self.assertLessEqual(tenant.physical(), 200 * MIB)
        self.assertEqual(card.top()["processes"][0]["limit_bytes"], 200 * MIB)
        tenant.ask("check")

    def test_a_request_over_the_limit_costs_nobody_their_cache(self):
        card = self.card()
        giver = card.join()
        giver.cache(1000 * MIB)
        self.assertFalse(card.join("limit:100MiB").allocate(200 * MIB))
        self.assertEqual(giver.physical(), 1000 * MIB)

    def test_a_guarantee_is_at_most_the_limit(self):
        card = self.card()
        card.join("guarantee:900MiB,limit:256MiB")
        self.assertTrue(card.join().allocate(768 * MIB))

    def test_guarantees_that_exceed_the_card_go_to_whoever_comes_first(self):
        card = self.card()
        first, second = card.join("guarantee:75%"), card.join("guarantee:75%")
        second.hold(768 * MIB)
        first.hold(256 * MIB)
        self.assertFalse(first.allocate(2 * MIB))

    def test_a_guarantee_needs_sharing(self):
        card = self.card()
        tenant = card.join("share:off")
        self.assertNotEqual(tenant.ask("configure", "guarantee:1MiB")["status"], 0)
        self.assertIn("guarantee needs share:on", tenant.error())
        result = card.run(COMMAND, "top", options="guarantee:1MiB")
        self.assertEqual(result.returncode, 2)


if __name__ == "__main__":
    unittest.main()
