"""Buries each known fault of tinygrad 0.14.0 under ten harmless settings, then reproduces, minimises and reports it."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from harness import Benchmark, hcqfuzz, pins

FAULTS = [
    "DEV=CPU:X86 USE_ATOMICS=1",
    "DEV=CPU:LLVM HCQ2=1",
    "PCONTIG=2",
    "FUSE_OPTIM=1",
    "REDUCEOP_SPLIT_THRESHOLD=16",
]
HARMLESS = "BERT_INTERMEDIATE=64 BERT_VOCAB=127 BS=8 CONST_LR=1 DISABLE_DROPOUT=1 JIT=2 LRU=0 NO_MEMORY_PLANNER=1"
HARMLESS += " NUM_CPU_THREADS=2 TUPLE_ORDER=0"
benchmark = Benchmark("real-faults", __doc__, jobs=2)


def investigate(fault):
    store = ["--dir", benchmark.folder / f"fault{FAULTS.index(fault)}"]
    flags = ["--spec=TrainBertShort", "--plain", "--runs=1", "--no-minimize", *pins(f"{fault} {HARMLESS}")]
    run = hcqfuzz("run", *flags, *store)[0]
    found = hcqfuzz("minimize", run["bug"], "--jobs=1", *store)[0]
    script = Path(hcqfuzz("report", run["bug"], *store)[0]["path"], "repro.sh")
    done = subprocess.run(
        [script], env=os.environ | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}, capture_output=True
    )
    return found | {"reproducer": done.returncode}


counts = []
for fault, found in benchmark.each(FAULTS, investigate):
    exact = found["trigger"] == dict(setting.split("=") for setting in fault.split())
    counts.append(found["runs"])
    print(f"{fault}: {found['verdict']}, {found['title']}", flush=True)
    print(
        f"  trigger {found['trigger']} (exact: {exact}) in {found['runs']} runs; reproducer exits {found['reproducer']}"
    )
print("median", statistics.median(counts))
