"""Runs a test in a fork, which gives it a new GPU without importing its framework again."""

import faulthandler
import functools
import os
import signal
import sys
import traceback

import pytest

from rig import simulator

LONGEST_SECONDS = 300
SKIPPED = 77


def _run_child(test, sim, conf, findings, report):
    faulthandler.register(signal.SIGALRM, sys.__stderr__, chain=True)
    signal.alarm(LONGEST_SECONDS)
    try:
        os.environ.update(VRAMALLOC_SIM=sim, VRAMALLOC_CONF=conf)
        if "vramalloc" in sys.modules:
            sys.modules["vramalloc"].configure(conf)
        test()
        found = simulator.findings()
        assert [each.split(":")[0] for each in found] == list(findings), found
    except pytest.skip.Exception as skip:
        report.write(str(skip))
        return SKIPPED
    except BaseException:
        report.write(traceback.format_exc())
        return 1
    return 0


def forked(sim="", conf="", findings=()):
    """Sets VRAMALLOC_SIM and VRAMALLOC_CONF. The judge must find just the kinds in `findings`."""

    def decorate(test):
        @functools.wraps(test)
        def run(*arguments, **fixtures):
            reader, writer = os.pipe()
            child = os.fork()
            if child == 0:
                status = 1
                try:
                    with open(writer, "w") as report:
                        bound = functools.partial(test, *arguments, **fixtures)
                        status = _run_child(bound, sim, conf, findings, report)
                    sys.stdout.flush()
                finally:
                    os._exit(status)
            os.close(writer)
            with open(reader) as report:
                text = report.read()
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status == SKIPPED:
                pytest.skip(text)
            if status != 0:
                pytest.fail(text or f"its process ended with status {status}", pytrace=False)

        return run

    return decorate
