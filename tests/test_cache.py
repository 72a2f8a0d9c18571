"""A hit must never hide or invent a bug."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from conftest import pins
from hcqfuzz.execution.caches import cache_bytes, trim_cache
from hcqfuzz.execution.launch import CACHE_FILE
from hcqfuzz.execution.toolchain import compiler_settings
from planted import Fault, plant

PROGRAM = """
from tinygrad import Tensor
n = int(os.environ.get("N", 4))
assert (Tensor([1.0] * n) * 3).sum().item() == 3 * n
"""
SPOIL = "ClangRenderer.code_for_op[Ops.MUL] = lambda a, b, dtype: f'({a}+{b})' if %s else f'({a}*{b})'"


@pytest.fixture
def run(lab):
    flag = lab.spec(PROGRAM, body="cached = True", env={"PARALLEL": 0, "NOOPT": 1, "HCQFUZZ_AUDIT_SHARE": 0})
    return lambda *words, **options: lab.fuzz(flag, *words, **options)[0]


def spoilt(lab, condition, before=""):
    code = f"import os\nfrom tinygrad import helpers\n{before}\n" + SPOIL % f"dtype == dtypes.float and {condition}"
    return f"--tinygrad={plant(Fault('renderer/cstyle.py', code), lab.folder / 'copy')}"


def test_training_again_builds_nothing_and_ends_with_the_same_weights(lab):
    first, again = (lab.train(f"HCQFUZZ_AUDIT_SHARE=0 {more}") for more in ("", "LRU=0 JIT=2"))
    assert first["verdict"] == again["verdict"] == "pass" and again["cache"].keys() == {"hits"}
    assert (first["digest"], first["kernels_digest"]) == (again["digest"], again["kernels_digest"])


def test_a_setting_that_nothing_reads_still_hits_and_no_cache_means_none(lab, run):
    run()
    assert run("--set=UNREAD=1")["cache"].keys() == {"hits"}
    assert run("--no-cache")["cache"] == {}


def test_no_value_from_the_environment_is_kept(lab, run):
    run(spoilt(lab, "os.environ.copy().get(b'')", "os.get_exec_path()"), "--set=MY_TOKEN=sesame")
    assert b"MY_TOKEN" in (kept := b"".join(map(Path.read_bytes, (lab.folder / "runs/cache").iterdir())))
    assert b"sesame" not in kept


def test_a_spec_has_to_ask_for_the_cache(lab):
    assert lab.fuzz(lab.spec(PROGRAM))[0]["cache"] == {}


def test_an_edit_of_tinygrad_gives_no_stale_hit(lab, run):
    flag = spoilt(lab, "0")
    assert run(flag)["verdict"] == "pass"
    file = lab.folder / "copy/tinygrad/renderer/cstyle.py"
    before = file.stat()
    file.write_text(file.read_text().replace("dtypes.float and 0", "dtypes.float and 1"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(flag)["verdict"] == "crash"


def test_another_compiler_gives_no_stale_hit_even_under_the_same_name(lab, run):
    clang = f"{compiler_settings({})['ZIG']} clang"
    compiler = lab.write("cc", f'#!/bin/sh\nexec {clang} "$@"\n')
    compiler.chmod(0o755)
    assert run()["verdict"] == run(env={"CC": str(compiler)})["verdict"] == "pass"
    compiler.write_text(f"#!/bin/sh\nsed 's/3.0f/4.0f/g' | {clang} \"$@\"\n")
    assert run(env={"CC": str(compiler)})["verdict"] == "crash"


@pytest.mark.parametrize(
    ("setting", "condition", "before"),
    [
        ("ODD=1", "helpers.getenv('OD' + 'D')", ""),
        ("ODD=1", "'OD' + 'D' in os.environ", ""),
        ("LRU=0", "not vars(helpers)['LR' + 'U']", ""),
        ("ODD=1", "odd", "odd = os.getenv('OD' + 'D')"),
        ("LRU=0", "odd", "odd = not vars(helpers)['LR' + 'U']"),
    ],
)
def test_every_way_of_reading_a_setting_is_part_of_the_key(lab, run, setting, condition, before):
    flag = spoilt(lab, condition, before)
    assert [run(flag, *pins(some))["verdict"] for some in ("", setting, "")] == ["pass", "crash", "pass"]


def test_an_audit_sees_through_a_hit_that_is_stale_all_the_same(lab, run):
    flag = spoilt(lab, "os.path.exists('spoil')")
    run(flag)
    assert run(flag, "--set=HCQFUZZ_AUDIT_SHARE=1")["cache"].keys() == {"audited"}
    lab.write("spoil", "")
    audited = run(flag, "--set=HCQFUZZ_AUDIT_SHARE=1")
    assert (audited["verdict"], audited["cache"]["stale"]) == ("crash", 1)
    assert "of which 1 differed" in lab.call("status").stdout
    assert lab.json("reproduce", audited["id"], status=1)["cache"] == {}


def test_a_damaged_cache_costs_only_time(lab, run):
    run()
    file = lab.folder / "runs" / CACHE_FILE
    with closing(sqlite3.connect(file)) as cache, cache:
        cache.execute("UPDATE entries SET value = substr(value, 1, length(value) - 2)")
    assert (again := run())["verdict"] == "pass" and "hits" not in again["cache"]
    file.write_bytes(b"not a database" * 1000)
    assert run()["verdict"] == "pass" and run()["cache"].keys() == {"hits"}


def test_trimming_keeps_what_was_used_last(lab, run):
    run("--set=N=5")
    state = lab.folder / "runs"
    with closing(sqlite3.connect(state / CACHE_FILE)) as cache, cache:
        cache.executemany("INSERT INTO entries VALUES (?, '', 1, randomblob(5000))", ([n] for n in range(1000)))
    trim_cache(state, 1 << 20)
    assert cache_bytes(state) <= 1 << 20 and run("--set=N=5")["cache"].keys() == {"hits"}
