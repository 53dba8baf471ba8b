"""examples/sharing and examples/loading."""

import os
import random
import subprocess
import unittest
import zlib

from card import MIB, PROGRAMS, CardTest

BUFFER_MIB = 2


class TakingTurns(CardTest):
    def test_the_second_process_fails_unless_they_share(self):
        card = self.card("8GiB", "bytes:off")
        alone = card.run(PROGRAMS / "take_turns", 5)
        self.assertEqual(alone.returncode, 3, alone.stderr)
        self.assertIn("the second process fails in round 1", alone.stdout)
        shared = card.run(PROGRAMS / "take_turns", 5, options="share:on")
        self.assertEqual(shared.returncode, 0, shared.stdout + shared.stderr)
        self.assertEqual(shared.stdout.count("peaked at 6.00 GiB 5 times"), 2)


class Loading(CardTest):
    def test_the_device_gets_the_files_bytes(self):
        card = self.card()
        file = card.path / "model weights.bin"
        for size in [0, 1, MIB, 10 * BUFFER_MIB * MIB + 12345]:
            contents = random.Random(size).randbytes(size)
            file.write_bytes(contents)
            result = card.run(PROGRAMS / "load_file", file, BUFFER_MIB)
            self.assertRegex(result.stdout, f"loaded {size} bytes .* {zlib.adler32(contents):08x}")

    @unittest.skipIf(os.environ.get("SANITIZE"), "a sanitizer's own memory would be measured")
    def test_host_memory_grows_with_the_buffer_and_not_with_the_file(self):
        # With bytes:on, the simulated device's memory would count as the loader's.
        card = self.card(settings="bytes:off")

        def peak_mib(file_mib, buffer_mib):
            file = card.path / "file"
            file.write_bytes(b"")
            os.truncate(file, file_mib * MIB)
            arguments = [PROGRAMS / "load_file", file, str(buffer_mib)]
            output = subprocess.check_output(arguments, env=card.environment(), text=True)
            return float(output.split("resident on the host: ")[1].split()[0])

        least = peak_mib(BUFFER_MIB, BUFFER_MIB)
        self.assertAlmostEqual(peak_mib(10 * BUFFER_MIB, BUFFER_MIB), least, delta=1)
        self.assertAlmostEqual(peak_mib(BUFFER_MIB + 8, BUFFER_MIB + 8), least + 8, delta=1)

    def test_what_cannot_be_loaded_is_named(self):
        card = self.card("16MiB")
        (card.path / "large").write_bytes(bytes(17 * MIB))
        for name, cause in [("none", "No such file"), (".", "regular file"), ("large", "memory")]:
            result = card.run(PROGRAMS / "load_file", card.path / name)
            self.assertEqual(result.returncode, 1)
            self.assertIn(cause, result.stderr)


if __name__ == "__main__":
    unittest.main()
