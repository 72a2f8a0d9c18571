import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from textwrap import dedent

import psutil
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.configuration import set_hypothesis_home_dir

import forked

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Real BERT training, as quick as it gets.
QUICK = "NOOPT=1 DISABLE_DROPOUT=1 BENCHMARK=3 MAX_EVAL_STEPS=0"


HOSTILE = r"""
import json
nasty = "<script>window.hacked=1</script><img src=x onerror=hacked=1>\x1b[2J\x1b]0;owned\x07\u202e"
nasty += os.environ["NASTY"]
os.write(1, nasty.encode(errors="surrogateescape") + b"\xff\xfe\x00\n")
with open(os.environ["HCQFUZZ_EVENTS"], "w") as events:
    for step, loss in ((1, 1.0), (2, 1 + 3e-16), (10**400, 1), (3, 1e308), (4, "nan")):
        print(json.dumps({"event": "step", "step": step, "steps": 9, "loss": loss, "seconds": 5e-324}), file=events)
    for event in ("notice", "failure"):
        texts = dict.fromkeys(["text", "title", "detail"], nasty + "\ud800")
        print(json.dumps({"event": event, "verdict": "wrong-result"} | texts), file=events)
sys.exit(1)
"""
NASTY_SETTING = "--set=NASTY=\"><b id=injected>'&\x1b[31m\udcff{{7*7}}"


def pytest_configure(config):
    scratch = tempfile.TemporaryDirectory()  # or Hypothesis leaves its tables in the checkout
    config.add_cleanup(scratch.cleanup)
    set_hypothesis_home_dir(scratch.name)


def pins(text):
    return [f"--set={setting}" for setting in text.split()]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def git(lab, *words):
    command = ["git", "-C", lab.folder / "repo", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(lab, source):
    (lab.folder / "repo/tinygrad").mkdir(parents=True, exist_ok=True)
    git(lab, "init", "-qb", "main")
    lab.write("repo/tinygrad/__init__.py", source)
    git(lab, "add", ".")
    git(lab, "commit", "-qm", "a change")
    return git(lab, "rev-parse", "HEAD")


class Lab:
    """A scratch folder in which the real command line is run."""

    def __init__(self, folder, cache):
        self.cache, self.prefix = cache, []
        self.folder, self.started = folder, []
        (folder / "tmp").mkdir()
        unwanted = ("SEED", "CC", "RUN_FILES", "SKIP_FILES", "PYTHONDONTWRITEBYTECODE")  # the last slows every call
        shell = {k: v for k, v in os.environ.items() if k not in unwanted}
        self.env = shell | {"HCQFUZZ_LOCK_DIR": str(folder / "locks"), "TMPDIR": str(folder / "tmp")}

    def start(self, *words, env=None, **options):
        process = subprocess.Popen(
            [*self.prefix, sys.executable, "-m", "hcqfuzz", *map(str, words)],
            cwd=self.folder,
            env=self.env | (env or {}),
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
        )
        self.started.append(process)
        return process

    def call(self, *words, status=0, env=None):
        if env or self.prefix:  # which may change how Python starts
            process = self.start(*words, env=env)
            output = process.communicate(timeout=900)
            done = subprocess.CompletedProcess(words, process.returncode, *output)
        else:
            done = forked.call(list(map(str, words)), self.folder, self.env, seconds=900)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def lines(self, *words, command=(), **options):
        done = self.call(*words, "--json", *(["--", *command] if command else []), **options)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def json(self, *words, **options):
        (only,) = self.lines(*words, **options)
        return only

    def error(self, *words, **options):
        done = self.call(*words, status=2, **options)
        assert done.stderr.count("\n") == 1 and "Traceback" not in done.stderr, done.stderr
        return done.stderr

    def fuzz(self, *words, runs=1, **options):
        return self.lines("run", f"--runs={runs}", "--no-minimize", "--repeat-share=0", *words, **options)

    def train(self, settings="", *words, spec="TrainBertShort"):
        self.share_cache()
        return self.fuzz("--spec", spec, "--plain", "--seed=1", *pins(f"{QUICK} {settings}"), *words)[0]

    def share_cache(self):
        """With the other tests, which mostly build the same kernels."""
        (self.folder / "runs").mkdir(exist_ok=True)
        if not (self.folder / "runs/cache").exists():
            (self.folder / "runs/cache").symlink_to(self.cache)

    def dashboard(self, *words, **options):
        """Its address."""
        return json.loads(self.start("dashboard", "--port=0", "--json", *words, **options).stdout.readline())["url"]

    def write(self, name, text):
        (path := self.folder / name).write_text(dedent(text))
        return path

    def spec(self, script, name="Mine", body="", timeout=300, env=None):
        """A spec that runs `script` in Python. Returns the flag that loads it."""
        program = self.write(f"{name}-script.py", "import os, signal, subprocess, sys, time\n" + dedent(script))
        source = f"from hcqfuzz import *\nclass {name}(TestSpec):\n    {body}\n    def get_exec_state(self):\n"
        self.write(f"{name}.py", source + f"        return {env or {}!r}, ['python3', {str(program)!r}], {timeout}\n")
        return f"--specs={name}.py"

    def processes(self, under=None):
        """Those of runs that were started here."""
        found = []
        for process in psutil.process_iter(["environ", "status"]):
            ours = (process.info["environ"] or {}).get("HCQFUZZ_FOLDER", "").startswith(f"{under or self.folder}/")
            found += [process] * (ours and process.info["status"] != psutil.STATUS_ZOMBIE)
        return found


@pytest.fixture
def transformers(monkeypatch):
    """`make test-slow` installs it apart. Tests reach our own tokenizers only through other processes."""
    monkeypatch.syspath_prepend(f"{sys.prefix}/transformers")
    return import_module("transformers")


@pytest.fixture
def lab(tmp_path, tmp_path_factory, worker_id):
    scratch = tmp_path_factory.getbasetemp()
    (cache := (scratch if worker_id == "master" else scratch.parent) / "cache").mkdir(exist_ok=True)
    lab = Lab(tmp_path, cache)
    yield lab
    for process in lab.started:
        process.kill()
        process.communicate()
    wait_until(lambda: not lab.processes())
