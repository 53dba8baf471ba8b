"""The GPU check, run from a bundle as its users run it. CMakeLists.txt sets the environment."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BACKENDS = ["vmm", "malloc", "async"]


class GpuCheck(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.work = Path(scratch.name)
        install = [os.environ["CMAKE"], "--install", os.environ["BUILD"], "--strip"]
        install += ["--component", "gpu-bundle", "--prefix", self.work / "first"]
        subprocess.run(install, check=True, capture_output=True)
        self.bundle = self.work / "a checkout/build/gpu-bundle"
        self.bundle.parent.mkdir(parents=True)
        (self.work / "first").rename(self.bundle)

    def start(self, *command, **variables):
        environment = {"PATH": os.defpath, "CUDA_VISIBLE_DEVICES": "", **variables}
        return subprocess.run(
            command, cwd=self.work, env=environment, capture_output=True, text=True, check=False
        )

    def rehearse(self, *arguments, passes, **variables):
        """Returns the checks by name."""
        variables["CUDA_VISIBLE_DEVICES"] = "0,1"
        run = self.start(self.bundle / "run", "--simulate", *arguments, **variables)
        self.assertEqual(run.returncode, 0 if passes else 1, run.stdout + run.stderr)
        self.assertIn("(simulated", run.stdout)
        results = json.loads((self.work / "gpu-check-simulated.json").read_text())
        self.assertEqual((results["format"], results["version"]), ("vramalloc-gpu-check", 1))
        self.assertEqual((results["simulated"], results["complete"]), (True, True))
        self.assertEqual(results["passed"], passes)
        self.assertEqual(sum(results["counts"].values()), len(results["checks"]))
        return {check["name"]: check for check in results["checks"]}

    def refused(self, run, cause):
        self.assertEqual(run.returncode, 2, run.stdout)
        self.assertIn(cause, run.stderr)

    def replace_program(self, name, script):
        (self.bundle / "bin" / name).write_text("#!/bin/sh\n" + script)

    def test_the_rehearsal_passes(self):
        checks = self.rehearse(passes=True)
        expected = ["stress/verifier", "stress/page_moves", "benchmarks/short"]
        expected += ["allocator/sticky_error", "allocator/breakdown", "preload/shared"]
        for keep in ["in_host_memory", "in_file", "nothing"]:
            expected.append(f"allocator/pause/keep_{keep}")
        for backend in BACKENDS:
            self.assertGreater(checks[f"stress/random/{backend}"]["data"]["blocks_verified"], 100)
            for name in ["graphs", "reset", "own_context", "ipc", "peer_copy", "peer_access"]:
                expected.append(f"allocator/{name}/{backend}")
            expected += [f"allocator/spill/{backend}", f"allocator/hand_over/{backend}"]
        for name in expected:
            self.assertEqual(checks[name]["status"], "passed", checks[name])
        self.assertGreater(checks["allocator/peer_access/vmm"]["data"]["pages_moved"], 0)
        self.assertEqual(checks["allocator/breakdown"]["data"]["unattributed_bytes"], 0)
        self.assertTrue(checks["benchmarks/short"]["data"]["table"])
        self.assertGreater(sum(name.startswith("conformance/") for name in checks), 10)

        for check in checks.values():
            self.assertNotEqual(check["status"], "unanswered", check)
            if check["status"] == "skipped":
                self.assertTrue(check.get("reason"), check)
        answered = [check for check in checks.values() if check["status"] == "answered"]
        self.assertTrue(all(check["data"] for check in answered))
        self.assertEqual({check["question"] for check in answered}, set(range(1, 12)))
        # The simulator's answers are known, so these show that the probes tell both ways.
        self.assertTrue(checks["probe/driver_free_waits"]["data"]["64MiB.blocking_stream.waited"])
        self.assertFalse(checks["probe/mapping_beside_kernel"]["data"]["cuMemCreate.waited"])

    def reason_with_fault(self, name, code):
        (self.work / "fault.c").write_text(code)
        compile_fault = [os.environ["CC"], "-shared", "-fPIC", "fault.c", "-o", "fault.so"]
        subprocess.run([*compile_fault, f"-I{SOURCE}/include"], cwd=self.work, check=True)
        checks = self.rehearse("--only", name, passes=False, LD_PRELOAD=self.work / "fault.so")
        return checks[name]["reason"]

    def test_an_allocator_that_ignores_other_streams_fails(self):
        code = "int vram_record_use(void* p, void* s) { return 0; }"
        reason = self.reason_with_fault("stress/random/malloc", code)
        self.assertRegex(reason, "words were wrong|crashed")

    def test_a_pause_that_loses_the_contents_fails(self):
        code = """#define _GNU_SOURCE
            #include <dlfcn.h>
            #include <vramalloc/vramalloc.h>
            vram_status vram_pause(vram_pause_result* out, const vram_pause_request* request) {
              vram_pause_request careless = *request;
              careless.keep = VRAM_KEEP_NOTHING;
              return ((__typeof__(&vram_pause))dlsym(RTLD_NEXT, "vram_pause"))(out, &careless);
            }"""
        reason = self.reason_with_fault("allocator/pause/keep_in_file", code)
        self.assertIn("words were wrong", reason)

    def test_failures_crashes_and_hangs_are_reported(self):
        self.replace_program(
            "conformance_test",
            r"""case $* in
              *list*) printf 'S.\n  Fails\n  Crashes  # 1\n  Absent\n  Skips\n  Hangs\n  Late\n' ;;
              *Fails) printf 'caf\351 \033[31m"' && exit 1 ;;
              *Crashes) kill -SEGV $$ ;;
              *Skips) printf 'f.cpp:1: Skipped\nno peer\n[  SKIPPED ] S.Skips\n' ;;
              *Hangs) sleep 600 ;;
            esac""",
        )
        checks = self.rehearse("--only", "conformance", "--time-limit", "12", passes=False)
        self.assertEqual(checks["conformance/S.Fails"]["output"], 'caf\ufffd \x1b[31m"')
        for name, status, reason in [
            ("Fails", "failed", "exited with code 1"),
            ("Crashes", "failed", "crashed"),
            ("Absent", "failed", "exited with code 0"),
            ("Skips", "skipped", "no peer"),
            ("Hangs", "failed", "timed out"),
            ("Late", "failed", "lack of time"),
        ]:
            self.assertEqual(checks[f"conformance/S.{name}"]["status"], status, name)
            self.assertIn(reason, checks[f"conformance/S.{name}"]["reason"])

    def test_a_damaged_bundle_fails(self):
        (self.bundle / "bin/conformance_test").unlink()
        self.rehearse("--only", "conformance", passes=False)
        self.replace_program("vramalloc-bench", "exit 0")
        self.rehearse("--only", "benchmarks", passes=False)

    def test_the_fallback_libraries_serve_only_a_machine_that_lacks_one(self):
        def library_path():
            checks = self.rehearse("--only", "benchmarks", passes=True)
            return str(checks["benchmarks/short"]["data"]["table"])

        self.replace_program("vramalloc-bench", 'echo "$LD_LIBRARY_PATH"')
        self.assertNotIn("fallback", library_path())
        (self.work / "main.c").write_text("int main(void) { return 0; }")
        fallback = self.bundle / "lib/fallback"
        for arguments in [
            ["-shared", "-o", fallback / "librare.so"],
            ["-Wl,--no-as-needed", "-L", fallback, "-lrare", "-o", self.bundle / "bin/needy"],
        ]:
            subprocess.run([os.environ["CC"], "main.c", *arguments], cwd=self.work, check=True)
        self.assertIn("fallback", library_path())

    def test_without_a_gpu_it_says_so_and_builds_nothing(self):
        checkout = self.bundle.parents[1]
        shutil.copy(SOURCE / "dev", checkout)
        shutil.copytree(SOURCE / "scripts", checkout / "scripts")
        before = set(self.work.rglob("*"))
        self.refused(self.start(checkout / "dev", "gpu-check"), "there is no usable GPU here")
        self.assertEqual(set(self.work.rglob("*")), before)

    def test_bad_requests_are_refused(self):
        run = self.bundle / "run"
        simulator = self.bundle / "lib/vramalloc/sim"
        self.refused(
            self.start(run, LD_LIBRARY_PATH=simulator, CUDA_VISIBLE_DEVICES="0"), "is the simulator"
        )
        for arguments, cause in [
            (["--only", "nonesuch"], "no check has 'nonesuch'"),
            (["--output", "absent/results.json"], "cannot write 'absent/results.json'"),
            (["--time-limit", "soon"], "--time-limit"),
        ]:
            self.refused(self.start(run, "--simulate", *arguments, CUDA_VISIBLE_DEVICES="0"), cause)

    def test_the_bundle_is_small_and_needs_only_the_driver_and_glibc(self):
        files = [path for path in self.bundle.rglob("*") if path.is_file()]
        self.assertLess(sum(path.stat().st_size for path in files), 40 << 20)
        carried = {path.name for path in (self.bundle / "lib").iterdir()}
        for script in ["framework_torch.py", "cupy_check.py", "preload_frameworks.py"]:
            self.assertIn(self.bundle / "checks" / script, files)
        self.assertFalse({"libcuda.so.1", "libstdc++.so.6"} & carried)
        carried |= {path.name for path in (self.bundle / "lib/fallback").iterdir()}
        binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
        self.assertGreater(len(binaries), 5)
        for path in binaries:
            dynamic = subprocess.check_output(["readelf", "-d", path], text=True)
            # The programs in checks/ run only where there is a CUDA runtime.
            runtime = "|cudart" if path.parent.name == "checks" else ""
            expected = rf"\[(lib(c|m|dl|rt|pthread|cuda{runtime})\.so|ld-linux)"
            for line in dynamic.splitlines():
                if "PATH)" in line:
                    self.assertRegex(line, r"\[\$ORIGIN[^:]*\]", path)
                if "(NEEDED)" in line and line.split("[")[1].rstrip("]") not in carried:
                    self.assertRegex(line, expected, path)


if __name__ == "__main__":
    unittest.main()
