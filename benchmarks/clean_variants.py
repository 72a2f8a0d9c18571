"""Checks kernel variants of stock tinygrad. A failure that its own script does not confirm is a false alarm."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

from harness import Benchmark, hcqfuzz, pins
from hcqfuzz.execution.toolchain import compiler_settings

benchmark = Benchmark("clean-variants", __doc__, jobs=2, rounds=1)


def fuzz(case):
    seed, renderer, precision, padding = case
    settings = pins(f"DEV={renderer} DEFAULT_FLOAT={precision} BEAM_PADTO={padding} KERNEL_VARIANTS=10")
    flags = ["--spec=BertKernels", "--plain", "--runs=1", f"--seed={seed}", "--repeat-share=0", "--no-minimize"]
    run = hcqfuzz("run", *flags, *settings, "--dir", benchmark.folder / "runs")[0]
    if run["path"] and (script := Path(run["path"], "kernel.py")).exists():
        env = compiler_settings({}) | os.environ | {"CACHELEVEL": "0"}
        done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True, timeout=300)
        run["script"] = [done.returncode, done.stderr.strip().rpartition("\n")[2][:100]]
    return run


cases = itertools.product(
    range(benchmark.args.rounds), ["CPU", "CPU:LLVM", "CPU:X86"], ["FLOAT32", "HALF", "BFLOAT16"], [0, 1]
)
variants = failures = confirmed = 0
for case, run in benchmark.each(cases, fuzz):
    variants += run["checks"].get("variants", 0)
    failures, confirmed = failures + bool(run["bug"]), confirmed + bool(run.get("script", [0])[0])
    print(
        *case,
        run["checks"].get("variants", 0),
        run["id"],
        run["verdict"],
        run["title"],
        run.get("script", ""),
        flush=True,
    )
print(f"{variants} variants passed; {failures} failures, of which their scripts confirm {confirmed}")
