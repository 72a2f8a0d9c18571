"""Times a cold plain run of each training spec on one core, and what checking adds to it."""

from statistics import median

from harness import Benchmark, hcqfuzz

benchmark = Benchmark("plain-runs", __doc__, repeats=3)


def seconds(spec, seed, check="auto"):
    flags = ["--spec", spec, "--plain", "--runs=1", f"--seed={seed}", "--repeat-share=0", f"--set=CHECK={check}"]
    run = benchmark.once(
        f"{spec} {seed} {check}", lambda: hcqfuzz("run", *flags, "--dir", benchmark.folder / "runs")[0]
    )
    assert run["verdict"] == "pass", run["title"]
    return run["seconds"]


for spec in ("TrainBertShort", "TrainBert"):
    pairs = [(seconds(spec, seed), seconds(spec, seed, "none")) for seed in range(benchmark.args.repeats)]
    checked, unchecked = map(median, zip(*pairs, strict=True))
    print(f"{spec}: {checked:.1f} s, {unchecked:.1f} s without checks: {checked / unchecked - 1:+.0%}", flush=True)
