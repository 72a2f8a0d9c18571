"""Measures kernel fuzzing on one core: variants a second, replay, and the time to find a planted fault."""

import os
import subprocess
import sys
import time

from harness import Benchmark, hcqfuzz
from hcqfuzz.execution.launch import FIXED_SETTINGS
from hcqfuzz.execution.toolchain import compiler_settings
from planted import KERNEL_FAULTS, plant

# The same training step under stock BEAM, with nothing of ours but a counter.
STOCK_BEAM = """
import atexit, os, resource, runpy, sys
from tinygrad.codegen.opt import search
resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
timed, time_program = [], search._time_program
search._time_program = lambda *args, **kwargs: timed.append(1) or time_program(*args, **kwargs)
atexit.register(lambda: print(len(timed)))
sys.argv.pop(0)
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""
ONE_RUN = ["--plain", "--runs=1", "--repeat-share=0", "--no-minimize"]
benchmark = Benchmark("kernel-search", __doc__, seeds=3)
store = ["--dir", benchmark.folder / "runs"]


def stock_beam():
    plan = hcqfuzz("plan", "--spec=BertKernels", "--plain", "--seed=1")[0]
    env = FIXED_SETTINGS | compiler_settings({}) | plan["env"] | {"BEAM": "1", "CACHELEVEL": "0", "CHECK": "none"}
    env["PATH"] = os.defpath
    started = time.monotonic()
    command = [sys.executable, "-c", STOCK_BEAM, plan["cmd"][1]]
    output = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    return {"timed": int(output.split()[-1]), "seconds": time.monotonic() - started}


def search_and_replay(seed):
    searched = hcqfuzz("run", "--spec=BertBeam", f"--seed={seed}", *ONE_RUN, *store)[0]
    return searched, hcqfuzz("reproduce", searched["id"], *store)[0]


def find_and_reproduce(spec, seed):
    tinygrad = plant(KERNEL_FAULTS["rare-upcast"], benchmark.folder / "planted")
    own_store, seconds = ["--dir", benchmark.folder / f"{spec}-{seed}"], 0
    for attempt in range(5):
        run = hcqfuzz(
            "run", "--spec", spec, f"--seed={seed * 5 + attempt}", *ONE_RUN, "--tinygrad", tinygrad, *own_store
        )[0]
        seconds += run["seconds"]
        if run["bug"]:
            again = hcqfuzz("reproduce", run["id"], "--times=10", *own_store)
            return {"seconds": seconds, "title": run["title"], "hits": sum(r["bug"] == run["bug"] for r in again)}
    return {"seconds": seconds, "title": "not found", "hits": 0}


stock = benchmark.once("stock", stock_beam)
ours = benchmark.once("ours", lambda: hcqfuzz("run", "--spec=BertKernels", "--seed=1", *ONE_RUN, *store)[0])
rates = stock["timed"] / stock["seconds"], ours["checks"]["variants"] / ours["seconds"]
print(f"stock BEAM   {stock['timed']} timed in {stock['seconds']:.0f} s: {rates[0]:.1f} a second")
print(f"BertKernels  {ours['checks']['variants']} checked in {ours['seconds']:.0f} s: {rates[1]:.1f} a second")
print(f"ratio        {rates[1] / rates[0]:.1f}", flush=True)
for seed in range(benchmark.args.seeds):
    searched, replayed = benchmark.once(f"replay {seed}", lambda seed=seed: search_and_replay(seed))
    same = searched["kernels_digest"] == replayed["kernels_digest"] and searched["digest"] == replayed["digest"]
    times = f"search {searched['seconds']:.1f} s, replay {replayed['seconds']:.1f} s"
    print(
        f"{times}: {searched['seconds'] / replayed['seconds']:.1f} times; same kernels and weights: {same}", flush=True
    )
    for spec in ("BertKernels", "BertBeam"):
        found = benchmark.once(f"{spec} {seed}", lambda spec=spec, seed=seed: find_and_reproduce(spec, seed))
        print(f"{spec}: {found['title']} in {found['seconds']:.0f} s, reproduced {found['hits']} of 10", flush=True)
