"""Runs the command on files in a scratch folder."""

import json
import os
import pickle
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures" / "traces"
COMMAND = os.path.abspath(os.environ.get("VRAMALLOC_COMMAND", ROOT / "build/release/bin/vramalloc"))
HEADER = "op,id,bytes,stream\n"


class CommandTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def write(self, content, name="input"):
        """Text and bytes go in as they are, and anything else as a pickle."""
        if isinstance(content, Path):
            return content
        if not isinstance(content, str | bytes):
            content = pickle.dumps(content)
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def run_command(self, *arguments, code=0, env=None):
        done = subprocess.run(
            [COMMAND, *arguments],
            capture_output=True,
            cwd=self.folder,
            env=os.environ | (env or {}),
            encoding="utf-8",
            errors="replace",
            timeout=300,
        )
        self.assertEqual(done.returncode, code, done.stderr)
        return done

    def report_on(self, *arguments):
        return json.loads(self.run_command("report", "--json", *arguments).stdout)

    def findings(self, content, *flags):
        return self.report_on(self.write(content), *flags)["traces"][0]

    def assert_refused(self, content, *causes):
        done = self.run_command("report", self.write(content), code=2)
        self.assertEqual(done.stdout, "")
        for cause in causes:
            self.assertIn(cause, done.stderr)


def holders_in(findings):
    return {holder["name"]: holder["requested_bytes"] for holder in findings["holders"]}


def data_in(page):
    text = page.read_text(encoding="utf-8").partition('id="data">')[2]
    return json.loads(text.partition("</script>")[0])
