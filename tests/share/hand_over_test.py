"""A process that runs short gets the others' idle memory, and nothing else of theirs."""

import itertools
import os
import random
import signal
import unittest

from card import BACKENDS, COMMAND, MIB, PROGRAMS, CardTest, wait_until

MOST = 768 * MIB


class HandOver(CardTest):
    def test_a_sleeping_process_gives_its_cache_and_keeps_its_blocks(self):
        for backend in BACKENDS:
            with self.subTest(backend):
                card = self.card()
                giver, asker = card.join(f"backend:{backend}"), card.join(f"backend:{backend}")
                giver.hold(100 * MIB)
                giver.cache(MOST)
                self.assertTrue(asker.allocate(MOST))
                giver.ask("check")
                asker.ask("check")

    def test_both_sides_must_opt_in(self):
        for giver_options, asker_options in [("share:off", ""), ("", "share:off")]:
            card = self.card()
            giver, asker = card.join(giver_options), card.join(asker_options)
            giver.cache(MOST)
            self.assertFalse(asker.allocate(MOST))
            self.assertGreaterEqual(giver.physical(), MOST)

    def test_a_process_on_another_card_is_left_alone(self):
        elsewhere, card = self.card().join(), self.card()
        elsewhere.cache(MOST)
        card.join().hold(MOST)
        self.assertFalse(card.join().allocate(MOST))
        self.assertGreaterEqual(elsewhere.physical(), MOST)

    def test_little_more_is_taken_than_is_needed(self):
        card = self.card()
        giver = card.join()
        giver.cache(MOST)
        card.join().hold(356 * MIB)
        self.assertAlmostEqual(giver.physical(), 650 * MIB, delta=18 * MIB)

    def test_a_request_that_cannot_fit_costs_nobody_their_cache(self):
        card = self.card()
        giver = card.join()
        giver.cache(256 * MIB)
        card.join("share:off").hold(512 * MIB)
        self.assertFalse(card.join().allocate(MOST))
        self.assertEqual(giver.physical(), 256 * MIB)

    def test_several_caches_add_up_to_the_last_page(self):
        card = self.card()
        for backend in BACKENDS:
            card.join(f"backend:{backend}").cache(300 * MIB)
        self.assertTrue(card.join().allocate(1024 * MIB))

    def test_its_own_pending_memory_makes_up_the_rest(self):
        card = self.card()
        giver, asker = card.join(), card.join()
        giver.cache(400 * MIB)
        asker.ask("free_unordered", asker.hold(400 * MIB))
        self.assertTrue(asker.allocate(1000 * MIB))
        asker.ask("check")

    def test_it_asks_for_more_when_a_capture_keeps_its_own_cache_in_place(self):
        card = self.card()
        giver, asker = card.join(), card.join("backend:malloc")
        giver.cache(600 * MIB)
        asker.cache(400 * MIB)
        asker.ask("begin_capture", 1)
        self.assertTrue(asker.allocate(500 * MIB))
        asker.ask("end_capture")

    def test_stable_blocks_and_resuming_ask_too(self):
        card = self.card()
        giver, asker = card.join(), card.join()
        giver.cache(1000 * MIB)
        self.assertTrue(asker.ask("allocate_stable", 64 * MIB)["block"])
        asker.hold(32 * MIB)
        asker.ask("pause")
        giver.cache(950 * MIB)
        self.assertEqual(asker.ask("resume")["status"], 0)
        asker.ask("check")

    def test_a_newcomer_gets_room_for_the_context_that_the_library_starts(self):
        card = self.card(settings="context_overhead:300MiB")
        card.join().cache(700 * MIB)
        for options, code in [("share:off", 1), ("share:on", 0)]:
            result = card.run(PROGRAMS / "tenant", "--library-first", options=options)
            self.assertEqual(result.returncode, code, result.stderr)

    def test_memory_that_is_on_its_way_back_is_waited_for(self):
        for backend, last_call in zip(
            BACKENDS, ["cuMemRelease", "cuMemFree", "cuMemPoolTrimTo"], strict=True
        ):
            with self.subTest(backend):
                card = self.card()
                giver, asker = card.join(f"backend:{backend}"), card.join()
                giver.cache(MOST)
                giver.ask("stop_at", last_call)
                giver.send("configure", "limit:2MiB")
                giver.await_stop()
                asker.send("allocate", MOST)
                self.assertFalse(asker.has_answered(0.05))
                giver.go_on()
                self.assertTrue(asker.answer()["block"])

    def test_a_busy_process_gives_too(self):
        card = self.card()
        giver = card.join()
        giver.cache(MOST)
        giver.ask("spin")
        self.assertTrue(card.join().allocate(MOST))
        giver.ask("check")

    def test_memory_under_queued_work_comes_only_once_that_has_finished(self):
        card = self.card()
        giver, asker = card.join(), card.join()
        giver.ask("stall")
        giver.ask("free", giver.hold(MOST))
        asker.send("allocate", MOST)
        self.assertFalse(asker.has_answered(0.1))
        self.assertEqual(giver.physical(), MOST)
        giver.ask("unstall")
        giver.ask("sync")
        self.assertTrue(asker.answer()["block"])
        giver.ask("check")

    def test_an_announced_capture_keeps_its_process_from_giving_until_it_ends(self):
        card = self.card()
        giver, asker = card.join(), card.join()
        giver.cache(MOST)
        giver.ask("begin_capture", 1)
        asker.send("allocate", MOST)
        self.assertFalse(asker.has_answered(0.1))
        giver.ask("end_capture")
        self.assertTrue(asker.answer()["block"])
        giver.ask("check")

    def test_giving_does_not_spoil_a_capture_that_was_not_announced(self):
        for backend in BACKENDS:
            with self.subTest(backend):
                card = self.card()
                giver = card.join(f"backend:{backend}")
                giver.cache(MOST)
                giver.ask("begin_capture", 0)
                card.top("nvml:off")
                self.assertTrue(card.join().allocate(MOST))
                giver.ask("end_capture")
                giver.ask("check")

    def test_requests_that_fill_the_card_at_one_moment_are_all_served(self):
        choice = random.Random(1)
        card = self.card("256MiB", "bytes:off")
        askers = [card.join() for _ in range(4)]
        givers = [card.join(f"backend:{backend}") for backend in BACKENDS]
        for _ in range(int(os.environ.get("ROUNDS", "40"))):
            for giver in givers:
                giver.ask("configure", "limit:0")
                giver.cache(choice.randrange(10, 32) * 2 * MIB)
            chosen = choice.sample(askers, choice.randrange(2, 5))
            cuts = [0, *sorted(choice.sample(range(1, 128), len(chosen) - 1)), 128]
            trimmer = choice.choice(givers)
            trimmer.send("configure", "limit:1")
            for asker, (start, end) in zip(chosen, itertools.pairwise(cuts), strict=True):
                asker.send("allocate", (end - start) * 2 * MIB)
            trimmer.answer()
            for asker, answer in [(asker, asker.answer()) for asker in chosen]:
                self.assertTrue(answer["block"], asker.error())
                asker.ask("free", answer["block"])
                asker.ask("sync")

    def test_warm_calls_cost_no_more_driver_calls(self):
        def calls_of_a_warm_pair(options):
            tenant = self.card().join(options)
            tenant.cache(8 * MIB)
            before = tenant.ask("counts")["driver_calls"]
            tenant.cache(8 * MIB)
            return tenant.ask("counts")["driver_calls"] - before

        self.assertEqual(calls_of_a_warm_pair("share:on"), calls_of_a_warm_pair("share:off"))

    def test_sharing_goes_on_after_a_device_reset(self):
        card = self.card()
        giver, asker = card.join(), card.join()
        giver.hold(MOST)
        giver.ask("reset")
        asker.cache(MOST)
        self.assertTrue(giver.allocate(MOST))

    def test_sharing_can_begin_and_end_while_the_process_runs(self):
        card = self.card()
        asker, giver = card.join(), card.join("share:off")
        giver.cache(MOST)
        for options in ["share:on", "share:off"]:
            self.assertEqual(giver.ask("configure", options)["status"], 0)
        self.assertFalse(asker.allocate(MOST))
        self.assertEqual([seen["state"] for seen in card.top()["processes"]].count("sharing"), 1)
        giver.ask("configure", "share:on,guarantee:64MiB")
        self.assertFalse(asker.allocate(1000 * MIB))
        self.assertTrue(asker.allocate(MOST))

    def test_a_program_can_have_the_driver_to_itself_for_a_reset(self):
        for begin, end in [
            ("configure share:off", "configure share:on"),
            ("hold_answers 1", "hold_answers 0"),
        ]:
            with self.subTest(begin):
                card = self.card()
                giver, asker = card.join("backend:malloc"), card.join()
                for block in [giver.hold(64 * MIB) for _ in range(12)]:
                    giver.ask("free", block)
                giver.ask("sync")
                giver.ask("dawdle_at", "cuMemFree")
                asker.send("allocate", 600 * MIB)
                wait_until(lambda g=giver: g.physical() < MOST, "it is giving")
                giver.ask(begin)
                calls = giver.ask("counts")["driver_calls"]
                self.assertTrue(asker.answer()["block"])
                card.top("nvml:off")
                card.run(COMMAND, "trim", giver.pid)
                self.assertEqual(giver.ask("counts")["driver_calls"], calls)
                giver.ask(end)
                card.run(COMMAND, "trim", giver.pid)
                self.assertEqual(giver.physical(), 0)

    def test_a_forked_child_does_not_keep_its_parents_seat(self):
        card = self.card()
        parent, other = card.join("guarantee:512MiB"), card.join()
        self.addCleanup(os.kill, parent.ask("fork")["child"], signal.SIGKILL)
        self.assertFalse(other.allocate(MOST))
        parent.kill()
        self.assertTrue(other.allocate(MOST))

    def test_a_process_may_exit_while_it_is_giving(self):
        card = self.card("4GiB", "bytes:off")
        asker = card.join()
        for _ in range(10):
            giver = card.join("max_handle:2MiB")
            giver.cache(4 * MOST)
            asker.send("allocate", 4 * MOST)
            self.assertEqual(giver.leave(), 0)
            block = asker.answer()["block"]
            self.assertTrue(block, asker.error())
            asker.ask("free", block)
            asker.ask("sync")


if __name__ == "__main__":
    unittest.main()
