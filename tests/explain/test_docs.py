"""The output in docs/where-did-it-go.md is what its commands give."""

import doctest
import re
import sys
import unittest
from pathlib import Path

from rig import BUILD, run_process, run_program

PAGE = (Path(__file__).resolve().parents[2] / "docs/where-did-it-go.md").read_text()
CARD = re.search(r"VRAMALLOC_SIM=(\S+)", PAGE)[1]


def blocks(language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


class Page(unittest.TestCase):
    def test_the_python_session(self):
        def follow(_gpu):
            sys.path.insert(0, str(BUILD / "lib/vramalloc/python"))
            session = re.sub(r"(?<=of this process: )[^,]+", "...", blocks("pycon"))
            examples = doctest.DocTestParser().get_doctest(session, {}, "the page", None, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            failed, attempted = runner.run(examples, out=sys.stderr.write)
            self.assertEqual((failed, attempted), (0, PAGE.count(">>>")))

        run_process(follow, f"capacity:8GiB,{CARD}")

    def test_the_command(self):
        command, output, _ = blocks("console").split("...\n")
        result = run_program("bin/vramalloc", *command.split()[2:], sim=CARD)
        self.assertIn(output, result.stdout)
