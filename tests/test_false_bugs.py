"""What is the fault of the machine, the user or hcqfuzz is no bug of tinygrad's, and stops no campaign."""

import bz2
import lzma
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from xml.etree import ElementTree

import pytest

from conftest import pins, wait_until
from planted import Fault, plant

EVENTS = """
    import json
    def emit(**event): print(json.dumps(event), file=open(os.environ["HCQFUZZ_EVENTS"], "w"))
"""
WORKS = "import itertools\nfor _ in itertools.takewhile(lambda _: time.process_time() < 0.5, itertools.count()): pass"


@pytest.mark.parametrize("stop_run", [False, True], ids=["the daemon", "both"])
def test_time_spent_stopped_is_not_held_against_a_run(lab, stop_run):
    script = "open('began', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)\ntime.sleep(0.3)"
    daemon = lab.start("run", lab.spec(script, body="stall_seconds = 4", timeout=4), "--runs=1", "--json")
    wait_until((lab.folder / "began").exists)
    stopped = [daemon, *lab.processes() * stop_run]
    for process in stopped:
        process.send_signal(signal.SIGSTOP)
    time.sleep(4.5)
    lab.write("go", "")
    for process in stopped:
        process.send_signal(signal.SIGCONT)
    assert '"verdict": "pass"' in daemon.communicate()[0]


def test_time_spent_waiting_for_a_core_is_not_held_against_a_run(lab):
    core = max(os.sched_getaffinity(0))
    pinned = f"import os, time\nos.sched_setaffinity(0, [{core}])\n"
    rival = subprocess.Popen([sys.executable, "-c", pinned + "while True: pass"])
    try:
        daemon = lab.start("run", lab.spec(f"{pinned}os.nice(19)\n{WORKS}", timeout=2), "--runs=1", "--json")
        wait_until(lab.processes)
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(3)
    finally:
        rival.kill(), rival.wait()
    assert '"verdict": "pass"' in daemon.communicate()[0]


def test_dying_of_our_request_for_stacks_is_no_crash(lab):
    script = (
        "import ctypes\nsignal.signal(signal.SIGURG, lambda *_: ctypes.c_int.from_address(0).value)\ntime.sleep(600)"
    )
    assert lab.fuzz(lab.spec(script, body="stall_seconds = 1"))[0]["verdict"] == "hang"


@pytest.mark.parametrize(
    ("script", "setting", "cause"),
    [
        ("os.execvp('python3', ['python3', '-m', 'pytest', 'no_such_test.py'])", "", "not found: no_such_test.py"),
        ("import argparse; argparse.ArgumentParser().parse_args(['--typo'])", "", "unrecognized arguments"),
        ("from tinygrad.helpers import no_such_name", "", "cannot import name"),
        ("import tinygrad.no_such_module", "", "No module named"),
        ("import tinygrad; tinygrad.Tensor.no_such_method", "", "no attribute"),
        ("import tinygrad; tinygrad.Tensor([1]).sum(old=1)", "", "unexpected keyword"),
        ("print(", "", "SyntaxError"),
        ("import tinygrad", "PCONTIG=high", "'high'"),
    ],
)
def test_a_mistake_in_the_command_is_a_set_up_error(lab, script, setting, cause):
    (run,) = lab.fuzz(lab.spec(script), *pins(setting))
    assert run["verdict"] == "setup-error" and cause in run["title"]


def test_whose_frame_it_is_follows_from_what_is_under_test(lab):
    (lab.folder / "mlperf/bert/tinygrad").mkdir(parents=True)
    lab.write("mlperf/bert/tinygrad/__init__.py", "def lower(): undefined")
    (run,) = lab.fuzz(lab.spec("import tinygrad; tinygrad.lower()"), "--tinygrad=mlperf/bert")
    assert run["verdict"] == "crash" and run["title"].startswith("NameError in lower")


def test_an_empty_value_unsets_a_setting(lab):
    flag = lab.spec("sys.exit('PCONTIG' in os.environ)", env={"PCONTIG": 2})
    assert lab.fuzz(flag, "--set=PCONTIG=")[0]["verdict"] == "pass"
    assert lab.fuzz(flag)[0]["bug"] and lab.json("reproduce", "b1", "--set=PCONTIG=")["verdict"] == "pass"
    env = lab.json("plan", "--spec=TrainBertShort", "--seed=1", *pins("PCONTIG= BS= GPUS="))["env"]
    assert not env.keys() & {"PCONTIG", "BS", "GPUS"}


@pytest.mark.slow
def test_an_honest_tf32_product_is_right_and_is_wrong_only_where_tf32_is_not_allowed(lab):
    truncating = """
        import struct
        _right = generic_wmma_helper
        def generic_wmma_helper(inp, *rest):
          cut = lambda v: struct.unpack("f", struct.pack("I", struct.unpack("I", struct.pack("f", v))[0] & ~0x1fff))[0]
          return _right([*([[cut(v) for v in row] for row in part] for part in inp[:2]), inp[2]], *rest)
    """
    tree = plant(Fault("runtime/ops_python.py", truncating), lab.folder / "tf32")
    flag = lab.spec("from tinygrad import Tensor; (Tensor.empty(8, 8) @ Tensor.empty(8, 8)).realize()")
    flags = [flag, "--tinygrad", tree, *pins("PARALLEL=0 KERNEL_VARIANTS=12 DEV=PYTHON::METAL")]
    assert [lab.fuzz(*flags, f"--set=ALLOW_TF32={n}")[0]["verdict"] for n in (0, 1)] == ["wrong-result", "pass"]


def test_a_kernel_fault_that_does_not_show_on_its_retry_is_kept(lab):
    script = """
        from tinygrad import Device, Tensor
        runtime = Device.default.runtime_t
        right = runtime.__call__
        def racy(self, *buffers, **options):
            result = right(self, *buffers, **options)
            open("calls", "a").write("x")
            if os.path.getsize("calls") == 9:
                buffers[0].cpu_view().view(fmt="f")[0] += 1
            return result
        runtime.__call__ = racy
        (Tensor.empty(24, 12) @ Tensor.empty(12, 24)).realize()
    """
    (run,) = lab.fuzz(lab.spec(script), *pins("PARALLEL=0 KERNEL_VARIANTS=16"))
    assert run["verdict"] == "wrong-result" and "only now and then" in run["detail"]


def test_a_bad_event_does_not_end_the_campaign(lab):
    script = """
    emit(event="search", kernel="k", name="n"), emit(event="candidate", pid=1, opts=[["UPCAST", 4]])
    sys.exit(1)
    """
    assert [run["verdict"] for run in lab.fuzz(lab.spec(EVENTS + script), runs=3)] == ["crash"] * 3


def test_a_fault_of_ours_in_one_worker_does_not_stop_the_others(lab):
    sabotage = """
        def prepare(self, dev, seed):
            from hcqfuzz.store import results
            right = getattr(results, "right", results.add_coverage)
            results.right, results.add_coverage = right, lambda db, changed, failed: 1 / 0 if changed else None
    """
    flags = [lab.spec("pass", "Cursed", sabotage.strip().replace("\n    ", "\n"), env={"A": 1}), lab.spec("pass")]
    done = lab.call("run", *flags, "--runs=6")
    assert "hcqfuzz's own fault: ZeroDivisionError" in done.stdout and "6 pass" in done.stdout


def test_a_killed_campaign_does_not_leave_the_results_of_an_earlier_one(lab):
    lab.fuzz(lab.spec("pass"), "--junit=junit.xml")
    daemon = lab.start("run", lab.spec("time.sleep(600)"), "--junit=junit.xml")
    wait_until(lab.processes)
    daemon.kill()
    assert ElementTree.parse(lab.folder / "junit.xml").find("testsuite").get("errors") == "1"


def test_a_log_that_is_not_text_is_refused_and_odd_spaces_hide_nothing(lab):
    log = "step 1\nNVRM: Xid (PCI:0000:41:00): 79, pid=1, GPU has gone\n"
    forms = [lzma.compress(log.encode()), bz2.compress(log.encode()), log.encode("utf-16-le"), log.encode("utf-16-be")]
    for content in forms:
        (lab.folder / "log").write_bytes(content)
        assert "save it as UTF-8" in lab.error("triage", "log")
    lab.write("log", log.replace(" ", "\N{NO-BREAK SPACE}"))
    assert lab.json("triage", "log")["title"].startswith("Xid 79")


def test_a_gcc_that_the_shell_names_for_other_builds_is_passed_over(lab):
    gcc = lab.write("gcc", "#!/bin/sh\necho \"gcc: error: unrecognized command-line option '$1'\" >&2; exit 1\n")
    gcc.chmod(0o755)
    flag = lab.spec("from tinygrad import Tensor; assert (Tensor([1]) + 1).item() == 2")
    assert lab.fuzz(flag, env={"CC": str(gcc)})[0]["verdict"] == "pass"
