"""A report is read and run by someone who has neither hcqfuzz nor the lab's files."""

import html
import io
import re
import shutil
import sqlite3
import subprocess
import sys
import urllib.request
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from conftest import commit

READERS_SHELL = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "CACHELEVEL": "0"}
RULES = """\
from .helpers import half
def compiled_match(): return fold()
def fold(): return split()
def split(): return half(3)
"""
NOISY_CRASH = """
    import atexit
    atexit.register(lambda: {}["noise"])
    from tinygrad import rules
    rules.compiled_match()
"""
# The smallest tinygrad that a test of tinygrad's style can tell from a broken one.
HELPERS = """
    import contextlib, os
    class ContextVar:
        def __init__(self, name, default): self.value = type(default)(os.environ.get(name, default))
    def getenv(name): return os.environ.get(name)
    FUSE, KIND, EARLY = ContextVar("FUSE", 0), ContextVar("KIND", ""), getenv("EARLY")
    PARALLEL = ContextVar("PARALLEL", 2)
    @contextlib.contextmanager
    def Context(**values):
        for name, value in values.items(): globals()[name].value = value
        yield
"""


def reports_a_case(script, then="", **fields):
    """A command whose one case fails, unless `then` changes `failure`."""
    failure = {"verdict": "wrong-result", "title": "a sum is wrong", "script": script} | fields
    return (
        f"import json\nfailure = {failure!r}\n{then}\nevents = open(os.environ['HCQFUZZ_EVENTS'], 'a')\n"
        "print(json.dumps({'event': 'case', 'program': 1}), file=events)\n"
        "print(json.dumps({'event': 'result'} | failure), file=events)\n"
    )


def as_reader(command, folder, **settings):
    env = READERS_SHELL | {name: str(value) for name, value in settings.items()}
    return subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)


def fetch(url):
    with urllib.request.urlopen(url) as answer:
        return answer.read()


def test_a_crash_has_one_culprit_and_one_piece_of_evidence_everywhere(lab):
    found_on = commit(lab, "")
    lab.write("repo/tinygrad/rules.py", RULES)
    lab.write("repo/tinygrad/helpers.py", "def half(n): raise ValueError('odd' + '\\ngarbage' * 99)")
    lab.fuzz(lab.spec(NOISY_CRASH), "--tinygrad=repo")
    report, url = lab.json("report", "b1"), lab.dashboard()
    culprit = report["culprit"]
    assert (culprit["file"], culprit["line"], culprit["name"]) == ("rules.py", 4, "split")
    assert "rule being applied was fold (rules.py:3)" in culprit["how"]
    for text in (report["markdown"], lab.call("show", "b1").stdout, html.unescape(fetch(f"{url}bugs/b1").decode())):
        assert "split at tinygrad/rules.py:4" in text and "line 4, in split" in text and "KeyError" not in text
    assert re.search(r'class="at">.*ValueError: odd', fetch(f"{url}runs/r1").decode())
    assert f"tinygrad@{found_on}'" in report["markdown"] and "**modified**" in report["markdown"]
    assert "There is no short script" in report["markdown"] and "no script" in lab.error("report", "b1", "--test")

    def culprit_after(change):
        with closing(sqlite3.connect(lab.folder / "runs/hcqfuzz.db")) as db, db:
            db.execute(f"UPDATE runs SET {change}")
        return lab.json("show", "b1")["culprit"]

    assert culprit_after("bytes = NULL") == culprit  # its logs were thinned away
    (lab.folder / "runs/logs/r1/passages.json").unlink()
    assert culprit_after("bytes = 1, facts = json_remove(facts, '$.culprit')") == culprit  # an older store


def test_a_report_opens_with_the_script_and_what_experiments_have_shown(lab):
    culprit = {"stage": "the renderer", "how": "Another renderer is right.", "kernel": "void E_2(float* data0) {}"}
    lab.fuzz(lab.spec(reports_a_case("assert 0", detail="at [1] expected [1.0], got [2.0]", culprit=culprit)))
    report = lab.json("report", "b1")
    opening = report["markdown"].partition("## To reproduce")[0]
    parts = ["assert 0", "Expected: ` [1.0] `", "Got: ` [2.0] `", "stage: the renderer", "tinygrad: ", "void E_2"]
    assert sorted(parts, key=opening.index) == parts and report["culprit"] is None
    assert "pip install tinygrad==0.14" in report["markdown"]


@pytest.mark.parametrize(
    ("settings", "is_broken", "expected"),
    [
        (
            "FUSE='1', KIND='7'",
            "FUSE.value == 1 and KIND.value == '7'",
            "    with Context(FUSE=1, KIND='7', PARALLEL=0):",
        ),
        ("EARLY='1'", "EARLY", "subprocess"),
    ],
)
def test_the_printed_test_fails_until_the_bug_is_fixed(lab, settings, is_broken, expected):
    commit(lab, f"from .helpers import *\ndef two(): return 3 if {is_broken} else 2")
    lab.write("repo/tinygrad/helpers.py", HELPERS)
    script = f'import os; os.environ.update({settings})\nfrom tinygrad import two\nn = len(\'\\n"""\') - 4\n'
    script += "def add():\n  global n\n  n += two()\nadd(); assert n == 2\n"
    lab.fuzz(lab.spec(reports_a_case(script)), "--tinygrad=repo")
    test = lab.write("test_it.py", lab.call("report", "b1", "--test").stdout).read_text()
    assert expected in test and "\n  def test_sum_is_wrong(self):\n" in test
    # In a suite, tinygrad has been imported long before.
    suite = "python3 -B -c 'import tinygrad, unittest; unittest.main(\"test_it\")'"
    assert "FAILED (failures=1)" in as_reader(suite, lab.folder, PYTHONPATH="repo").stderr
    commit(lab, "def two(): return 2")
    assert re.search(r"Ran 1 test.*\s+OK", as_reader(suite, lab.folder, PYTHONPATH="repo").stderr)


def test_a_users_own_command_is_attached_and_runs_once_python_has_unzipped_it(lab, tmp_path_factory):
    (lab.folder / "parts").mkdir()
    lab.write("parts/__init__.py", "from .sizes import SIZE")
    lab.write("parts/sizes.py", "SIZE = open('size.txt').read(); OPTIONAL = 'login.ini'")
    lab.write("size.txt", "17"), lab.write("login.ini", "password: sesame")
    job = """
        import json, os, subprocess, parts
        subprocess.run([os.environ["CC"], "--version"], check=True)
        if os.environ.get("FIXED") is None:
            failure = {"event": "failure", "verdict": "wrong-result", "title": parts.SIZE}
            print(json.dumps(failure), file=open(os.environ["HCQFUZZ_EVENTS"], "w"))
    """
    lab.write("start", f"#!/bin/sh\nexec python3 {lab.write('job.py', job).name}").chmod(0o755)
    spec = "from hcqfuzz import *\nclass Own(TestSpec):\n"
    spec += f"  def get_exec_state(self): return {{}}, '{lab.folder}/start', 60"
    lab.fuzz(f"--specs={lab.write('own.py', spec)}")
    elsewhere = tmp_path_factory.mktemp("a reader")
    zipfile.ZipFile(io.BytesIO(fetch(f"{lab.dashboard()}bugs/b1/report.zip"))).extractall(elsewhere)
    shutil.rmtree(lab.folder / "parts")
    texts = "".join(file.read_text() for file in elsewhere.rglob("*") if file.is_file())
    assert str(lab.folder) not in texts and "sesame" not in texts and "not attached: ` …/login.ini `" in texts
    again = as_reader("sh b1/repro.sh", elsewhere)
    assert again.returncode == 1 and '"title": "17"' in again.stdout
    assert as_reader("sh b1/repro.sh", elsewhere, FIXED=1).returncode == 0


def test_a_script_is_attached_only_when_the_runs_secrets_can_be_taken_out_of_it(lab):
    lab.fuzz(lab.spec("sys.exit(os.environ['API_KEY'] == 'opensesame')"), "--set=API_KEY=opensesame")
    report = lab.json("report", "b1")
    assert "to be masked: ` API_KEY `" in report["markdown"] and not any(Path(report["path"], "job").iterdir())
    lab.call("report", "b1", env={"API_KEY": "opensesame"})
    assert "== '***'" in Path(report["path"], "job/Mine-script.py").read_text()


@pytest.mark.slow
def test_a_real_script_and_its_test_fail_as_the_report_says(lab):
    script = "import os; os.environ.update(DEV='CPU', PARALLEL='0')\nfrom tinygrad import Tensor\n"
    script += "assert (Tensor([1, 2]) + 1).tolist() == [2, int(open('last').read())]\n"
    lab.fuzz(lab.spec(reports_a_case(script)))
    report = lab.json("report", "b1", "--test")
    assert "with Context(DEV='CPU', PARALLEL=0):" in lab.write("test_it.py", report["test"]).read_text()
    pasted, _, commands = re.findall(r"(?s)```(?:python|sh)\n(.*?)```", report["markdown"])
    lab.write("repro.py", pasted)
    for last, fails in (("4", True), ("3", False)):
        lab.write("last", last)
        for line in (commands, commands.replace("repro.py", "test_it.py")):
            done = as_reader(line, lab.folder)
            assert bool(done.returncode) == fails == ("AssertionError" in done.stderr), done.stderr
