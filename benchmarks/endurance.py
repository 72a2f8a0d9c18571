"""Measures the daemon itself: its cost for each run, leaks, floods of output, kill -9, and triage of huge logs."""

import json
import os
import random
import sqlite3
import subprocess
import time
from contextlib import closing

import psutil

from harness import HCQFUZZ, Benchmark, hcqfuzz

benchmark = Benchmark("endurance", __doc__, runs=20_000, kills=100)
os.environ["HCQFUZZ_LOCK_DIR"] = str(benchmark.folder / "locks")


def start(name, command, *flags, timeout=600):
    source = (
        f"from hcqfuzz import *\nclass One(TestSpec):\n def get_exec_state(self): return {{}}, {command!r}, {timeout}"
    )
    (spec := benchmark.folder / f"{name}.py").write_text(source)
    words = ["run", "--specs", spec, "--dir", benchmark.folder / name, "--json", "--no-minimize", *flags]
    with (benchmark.folder / f"{name}.jsonl").open("a") as lines:
        return psutil.Popen([*HCQFUZZ, *words], stdout=lines, stderr=subprocess.DEVNULL)


def watch(process, every):
    """(MB resident, descriptors) until it ends, and the seconds that took."""
    samples, started = [], time.monotonic()
    while process.poll() is None:
        samples.append((process.memory_info().rss >> 20, process.num_fds()))
        time.sleep(every)
    return [sample for sample in samples if sample[0]], time.monotonic() - started


def leftovers():
    environments = (process.info["environ"] or {} for process in psutil.process_iter(["environ"]))
    return sum(env.get("HCQFUZZ_FOLDER", "").startswith(str(benchmark.folder)) for env in environments)


def trivial_runs():
    samples, seconds = watch(start("trivial", "true", "--jobs=1", f"--runs={benchmark.args.runs}"), 0.5)
    tenth = len(samples) // 10
    early, late = (
        [max(column) for column in zip(*part, strict=True)] for part in (samples[tenth : 2 * tenth], samples[-tenth:])
    )
    return {"ms a run": round(1000 * seconds / benchmark.args.runs, 1), "MB, descriptors early": early, "late": late}


def flood():
    samples, seconds = watch(start("flood", "head -c 1G /dev/urandom", "--runs=1"), 0.02)
    return {"peak MB": max(samples)[0], "seconds": round(seconds, 1)}


def timeout():
    stubborn = "sh -c 'trap \"\" INT TERM; setsid sleep 600 & (setsid sleep 600 &); sleep 600'"
    return {"seconds": round(watch(start("timeout", stubborn, "--runs=1", timeout=1), 0.02)[1], 1), "left": leftovers()}


def kills():
    command, rng, left = "sh -c 'setsid sleep 600 & sleep 0.0$(($$ % 9)); exit $(($$ % 2))'", random.Random(0), 0
    for _ in range(benchmark.args.kills):
        daemon = start("kills", command, "--jobs=2")
        time.sleep(rng.uniform(0.1, 0.9))
        daemon.kill()
        daemon.wait()
        deadline = time.monotonic() + 5
        while leftovers() and time.monotonic() < deadline:
            time.sleep(0.05)
        left += leftovers()
    start("kills", command, "--jobs=2", "--runs=2").wait(60)  # which it cannot do if a lock was left
    shown = [json.loads(line) for line in (benchmark.folder / "kills.jsonl").read_text().splitlines()]
    with closing(sqlite3.connect(benchmark.folder / "kills/hcqfuzz.db")) as db:
        stored, intact = (
            dict(db.execute("SELECT 'r' || id, verdict FROM runs")),
            db.execute("PRAGMA integrity_check").fetchone(),
        )
    lost = sum(stored.get(run["id"]) != run["verdict"] for run in shown)
    unfinished = list(stored.values()).count(None)
    return {"finished": len(shown), "lost": lost, "unfinished": unfinished, "processes left": left, "store": intact[0]}


def huge_log(piece, megabytes):
    log = benchmark.folder / "huge.log"
    with log.open("wb") as file:
        for half in range(2):
            for _ in range(megabytes // 2):
                file.write(piece * ((1 << 20) // len(piece)))
            file.write(b"\n" if half else b"\nRuntimeError: CUDA Error 700, an illegal memory access\n")
    samples, seconds = watch(psutil.Popen([*HCQFUZZ, "triage", log], stdout=subprocess.DEVNULL), 0.01)
    result = {"seconds": round(seconds, 1), "peak MB": max(samples)[0], "title": hcqfuzz("triage", log)[0]["title"]}
    log.unlink()
    return result


for name, measure in {
    "1 s timeout": timeout,
    "1 GB of output": flood,
    "triage of a 1 GB log": lambda: huge_log(b"step 10  loss 5.1234  lr 1e-4  0.21 s\n", 1024),
    "triage of 100 MB lines": lambda: huge_log(b"Error: x", 200),
    "kill -9": kills,
    "trivial runs": trivial_runs,
}.items():
    print(name, benchmark.once(name, measure), flush=True)
