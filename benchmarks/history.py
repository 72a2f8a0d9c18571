"""Puts faults that tinygrad once had back into it, and measures how soon a default campaign finds each.

`--faults` is a folder with one subfolder for each fault. Its `bug.json` has `edits`, each with a `file` of the package
and an `old` text to replace by a `new` one. A fault is credited only when a reported script passes on the installed
tinygrad and fails with that fault alone.
"""

import ast
import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

from harness import Benchmark, hcqfuzz
from hcqfuzz.execution.toolchain import compiler_settings, package_folder

SCRIPT_SECONDS = 60


def read_faults(folder):
    return {file.parent.name: json.loads(file.read_text())["edits"] for file in sorted(folder.glob("*/bug.json"))}


def tree_with(edits, folder):
    """A folder for --tinygrad."""
    if not folder.exists():
        shutil.copytree(package_folder("tinygrad"), folder / "tinygrad")
        for edit in edits:
            text = (file := folder / "tinygrad" / edit["file"]).read_text()
            assert text.count(edit["old"]) == 1, f"{edit['file']} does not have the text to replace exactly once"
            file.write_text(text.replace(edit["old"], edit["new"]))
    return folder


def run_script(script, tree="", seconds=SCRIPT_SECONDS):
    env = {"PATH": os.defpath, "HOME": str(Path.home()), "PYTHONPATH": str(tree), "CACHELEVEL": "0", "DEV": "CPU"}
    command = ["prlimit", f"--data={4 << 30}", "timeout", str(seconds), sys.executable, "-P", "-c", script]
    return subprocess.run(command, env=env | compiler_settings({}), capture_output=True, text=True)


def fails(script, tree=""):
    return run_script(script, tree).returncode != 0


def tree_of(names, faults, folder):
    """`names` follow each other in `faults`."""
    return tree_with([edit for name in names for edit in faults[name]], folder / f"{names[0]}+{len(names) - 1}")


def faults_behind(script, faults, folder):
    """Halves the faults, because trying each alone would take longer than the campaign."""

    def among(names):
        if not fails(script, tree_of(names, faults, folder)):
            return []
        return names if len(names) == 1 else among(names[: len(names) // 2]) or among(names[len(names) // 2 :])

    return [] if fails(script) else among(list(faults))


def is_edited(culprit, edits, tree):
    """Whether the function or rule that it names holds one of the edits."""
    for edit in edits if culprit else ():
        if edit["file"] == culprit["file"] and edit["new"].strip():
            text = (tree / "tinygrad" / edit["file"]).read_text()
            line = text[: text.find(edit["new"])].count("\n") + 1
            holders = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef | ast.Tuple))
            if any(all(node.lineno <= at <= node.end_lineno for at in (line, culprit["line"])) for node in holders):
                return True
    return False


def campaign(benchmark, faults, seed):
    args, trees = benchmark.args, benchmark.folder / "trees"
    store = ["--dir", benchmark.folder / f"seed-{seed}"]
    tree = tree_of(list(faults), faults, trees)
    flags = [f"--seed={seed}", f"--for={args.minutes}m", f"--jobs={args.jobs}"]

    def fuzz():
        shutil.rmtree(store[1], ignore_errors=True)
        started = time.time()
        return started, sum(run["cases"] for run in hcqfuzz("run", "--tinygrad", tree, *flags, *store))

    started, cases = benchmark.once(f"campaign {seed}", fuzz)
    bugs, times, culprits = hcqfuzz("bugs", *store)[0], {}, {}
    for bug in sorted(bugs, key=lambda bug: bug["first_seen"]):
        (report,) = hcqfuzz("report", bug["id"], *store)
        behind = partial(faults_behind, report["script"], faults, trees)
        for name in benchmark.once(f"{seed} {bug['id']}", behind) if report["script"] else ():
            times.setdefault(name, bug["first_seen"] - started)
            culprits.setdefault(name, report["culprit"])
    named = sum(is_edited(culprit, faults[name], tree) for name, culprit in culprits.items())
    return {"bugs": len(bugs), "cases": cases, "times": times, "culprits": culprits, "named": named}


def main():
    benchmark = Benchmark("history", __doc__, faults=Path, seed=1, seeds=3, minutes=10, jobs=2)
    args, faults = benchmark.args, read_faults(benchmark.args.faults)
    results = {}
    for seed in range(args.seed, args.seed + args.seeds):
        results[seed] = found = benchmark.once(f"seed {seed}", partial(campaign, benchmark, faults, seed))
        print(
            f"seed {seed}: {len(found['times'])} of {len(faults)}, in {found['cases']} cases and {found['bugs']} bugs"
        )
        print(f"  {found['named']} have a culprit in the edited function or rule")
    print("Seconds to each fault, by seed:")
    for name in faults:
        print(
            f"  {name}",
            *(f"{each['times'][name]:5.0f}" if name in each["times"] else "    -" for each in results.values()),
        )
    print(f"Median: {median(len(each['times']) for each in results.values()):g} of {len(faults)}")


if __name__ == "__main__":
    main()
