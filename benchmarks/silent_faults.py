"""Plants faults that would leave the exit code at 0, and sees whether a default run catches each."""

from harness import Benchmark, hcqfuzz, pins
from planted import SILENT_FAULTS, plant, scaled_products

CAUGHT = ("wrong-result", "non-finite")
LADDERS = {"FLOAT32": [1e-5, 3e-6, 1e-6, 3e-7], "HALF": [1e-2, 3e-3, 1e-3], "BFLOAT16": [1e-1, 3e-2, 1e-2]}
benchmark = Benchmark("silent-faults", __doc__, jobs=2)


def fuzz(name, fault, settings):
    tinygrad = plant(fault, benchmark.folder / name)
    flags = ["--spec=TrainBertShort", "--plain", "--runs=1", "--seed=1", "--no-minimize", *pins(settings)]
    return hcqfuzz("run", *flags, "--tinygrad", tinygrad, "--dir", tinygrad / "runs")[0]


def smallest_seen(precision):
    seen = None
    for error in LADDERS[precision]:
        if fuzz(precision, scaled_products(error), f"DEFAULT_FLOAT={precision} NOOPT=1")["verdict"] not in CAUGHT:
            break
        seen = error
    return seen


caught = 0
for name, run in benchmark.each(SILENT_FAULTS, lambda n: fuzz(n, SILENT_FAULTS[n], SILENT_FAULTS[n].settings)):
    caught += run["verdict"] in CAUGHT
    print(f"{name:24} {run['verdict']:13} {run['title']}: {run['detail']}", flush=True)
print(f"{caught} of {len(SILENT_FAULTS)} caught")
for precision, error in benchmark.each(LADDERS, smallest_seen):
    print(f"{precision}: the smallest error in matrix products that is seen is {error}")
