"""Runs the reproducer of each bug in ./runs, in a new virtual environment that has no hcqfuzz."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from harness import Benchmark, hcqfuzz

NEEDED = ("tinygrad", "numpy", "autograd", "safetensors", "ziglang")
benchmark = Benchmark("reproducers", __doc__, jobs=2)
programs = benchmark.folder / "venv/bin"
subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
subprocess.run([programs / "pip", "install", "-qq", *(f"{name}=={version(name)}" for name in NEEDED)], check=True)


def reproduce(bug):
    script, log = Path(hcqfuzz("report", bug)[0]["path"], "repro.sh"), benchmark.folder / f"{bug}.log"
    with log.open("w") as output:
        env = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(benchmark.folder)}
        status = subprocess.run([script], env=env, stdout=output, stderr=output).returncode
    return hcqfuzz("triage", log, f"--exit-code={status}")[0] | {"status": status}


bugs = {bug["id"]: bug for bug in hcqfuzz("bugs")[0]}
for name, shown in benchmark.each(bugs, reproduce):
    print(f"{name} {bugs[name]['verdict']}: {bugs[name]['title']} {bugs[name]['trigger']}")
    print(f"  exits {shown['status']}, {shown['verdict']}: {shown['title']}", flush=True)
print(f"{sum(benchmark.results[name]['status'] != 0 for name in bugs)} of {len(bugs)} fail")
