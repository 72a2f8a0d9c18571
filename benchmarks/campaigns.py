"""How soon a campaign finds a fixed set of faults, against a blind loop on the same core.

The first `--whole` of hcqfuzz's campaigns go on to the time limit, and the others until they have found all.
`--only 1` measures just the blind campaigns, `--only 2` hcqfuzz's, and `--only 3` the list of plans.
"""

import itertools
import json
import math
import os
import shutil
import statistics
import subprocess
import time

from harness import HCQFUZZ, Benchmark, hcqfuzz, pins
from hcqfuzz.store.database import Database
from hcqfuzz.store.kernels import count_kernels
from planted import HIDDEN_FAULTS, plant

# The settings that a run must have, and how it must end, to count as having found each fault.
TARGETS = {
    "DEV=CPU:X86 USE_ATOMICS=1": "SIGSEGV",
    "DEV=CPU:LLVM HCQ2=1": "failed to render",
    "PCONTIG=2": "non-finite",
    "FUSE_OPTIM=1": "weight change is wrong",
    "REDUCEOP_SPLIT_THRESHOLD=16": "hang",
    **{fault.settings: f"planted {name}" for name, fault in HIDDEN_FAULTS.items()},
    HIDDEN_FAULTS["all-to-all"].settings: "wrong-result: loss or gradients",
}
benchmark = Benchmark("campaigns", __doc__, seeds=3, seconds=1200, plans=60, core=0, only=0, whole=1)
args, (first, *others) = benchmark.args, HIDDEN_FAULTS.values()
os.sched_setaffinity(0, {args.core})
tinygrad = ["--tinygrad", plant(first, benchmark.folder / "planted", *others)]
SPECS = ["--spec", "TrainBertShort", "TrainBert", "BertBeam", "BertKernels"]
# tinygrad's own compile cache is shared by all blind runs, of all seeds, which is in their favour.
BLIND = ["--random-share=1", "--no-cache", "--no-minimize", "--repeat-share=0"]
BLIND += [f"--set=CACHEDB={benchmark.folder / 'tinygrad-cache.db'}"]


def shows(run, settings):
    env = run["env"] | {"GPUS": str(min(2, int(run["env"]["GPUS"])))}
    has_settings = all(env.get(name) == value for name, value in (word.split("=") for word in settings.split()))
    return has_settings and TARGETS[settings] in f"{run['signature']} {run['title']}"


def campaign(name, seed, flags, to_the_end):
    store = benchmark.folder / f"{name}{seed}"
    shutil.rmtree(store, ignore_errors=True)
    words = ["run", "--json", f"--for={args.seconds}", f"--seed={seed}", "--dir", store, *tinygrad, *SPECS, *flags]
    started, found, runs = time.monotonic(), {}, []
    with subprocess.Popen([*HCQFUZZ, *map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as daemon:
        for run in map(json.loads, daemon.stdout):
            now = round(time.monotonic() - started)
            found = {settings: now for settings in TARGETS if shows(run, settings)} | found
            run["changed"].pop("CACHEDB", None)
            if run["verdict"] != "interrupted":
                runs.append({key: run[key] for key in ("spec", "seed", "changed", "verdict", "seconds")})
            if len(found) == len(TARGETS) and not to_the_end:
                daemon.terminate()
    db = Database(store, create=False)
    figures = {"seconds": time.monotonic() - started, "kernels": count_kernels(db), "repeats": repeats(db)}
    return {"found": found, "runs": runs, **figures}


def repeats(db):
    """Seconds of fuzzing runs since the first bug was minimised: in those that met a minimised bug, and in all."""
    query = "SELECT bugs.id, started + seconds FROM bugs JOIN runs ON runs.id = example WHERE cause IS NOT NULL"
    minimised = dict(map(tuple, db.execute(query)))
    since = min(minimised.values(), default=math.inf)
    runs = db.execute("SELECT bug, started, seconds FROM runs WHERE purpose = 'fuzz' AND started > ?", since)
    again = sum(seconds for bug, started, seconds in runs if started > minimised.get(bug, math.inf))
    return again, sum(seconds for *_, seconds in runs)


def pairs_covered(runs):
    passed = (sorted(run["changed"].items()) for run in runs if run["verdict"] == "pass")
    return len({pair for changed in passed for pair in itertools.combinations(changed, 2)})


def summarise(name, results):
    totals = [max(r["found"].get(settings, args.seconds) for settings in TARGETS) for r in results]
    print(f"{name}: all found after {totals} s, median {statistics.median(totals)}")
    for settings in TARGETS:
        print(f"  {settings:36}", *(f"{r['found'].get(settings, 'never'):>6}" for r in results))
    for what, figure in {
        "seconds": lambda r: r["seconds"],
        "runs per core-hour": lambda r: len(r["runs"]) * 3600 / r["seconds"],
        "checked kernels per core-hour": lambda r: r["kernels"] * 3600 / r["seconds"],
        "% spent on minimised bugs": lambda r: 100 * r["repeats"][0] / (r["repeats"][1] or math.nan),
        "pairs of values in passing runs": lambda r: pairs_covered(r["runs"]),
    }.items():
        print(f"  {what:36}", *(f"{figure(r):6.0f}" for r in results), flush=True)


def with_caches(run):
    settings = " ".join(f"{name}={value}" for name, value in (run["changed"] | {"SEED": run["seed"]}).items())
    flags = ["--spec", run["spec"], "--plain", "--runs=1", "--no-minimize", "--repeat-share=0", *pins(settings)]
    again = hcqfuzz("run", *flags, *tinygrad, "--dir", benchmark.folder / "list")[0]
    return {"seconds": again["seconds"], "verdict": again["verdict"]}


seeds = range(1, args.seeds + 1)
if args.only in (0, 1):
    summarise("blind", [benchmark.once(f"blind {n}", lambda n=n: campaign("blind", n, BLIND, False)) for n in seeds])
if args.only in (0, 2):
    summarise(
        "hcqfuzz", [benchmark.once(f"ours {n}", lambda n=n: campaign("ours", n, [], n <= args.whole)) for n in seeds]
    )
if args.only in (0, 3):
    blind = [run for n in seeds for run in benchmark.results.get(f"blind {n}", {"runs": []})["runs"]]
    if listed := [run for run in blind if run["verdict"] == "pass"][: args.plans]:
        ours = [benchmark.once(f"plan {n}", lambda run=run: with_caches(run)) for n, run in enumerate(listed)]
        before, after = (sum(run["seconds"] for run in runs) for runs in (listed, ours))
        kernels = count_kernels(Database(benchmark.folder / "list", create=False))
        print(f"{len(listed)} plans: blind {before:.0f} s, hcqfuzz {after:.0f} s, {before / after:.2f} times as fast")
        print(f"  {sum(run['verdict'] == 'pass' for run in ours)} passed again; {kernels} distinct checked kernels")
