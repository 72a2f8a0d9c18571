"""Plants faults that would leave the exit code at 0, and sees whether a default run catches each."""

from harness import Benchmark, hcqfuzz, pins
from planted import SILENT_FAULTS, plant

benchmark = Benchmark("silent-faults", __doc__, jobs=2)


def fuzz(name):
    fault = SILENT_FAULTS[name]
    tinygrad = plant(fault, benchmark.folder / name)
    flags = ["--spec=TrainBertShort", "--plain", "--runs=1", "--seed=1", "--no-minimize", *pins(fault.settings)]
    return hcqfuzz("run", *flags, "--tinygrad", tinygrad, "--dir", tinygrad / "runs")[0]


caught = 0
for name, run in benchmark.each(SILENT_FAULTS, fuzz):
    caught += run["verdict"] in ("wrong-result", "non-finite")
    print(f"{name:24} {run['verdict']:13} {run['title']}: {run['detail']}", flush=True)
print(f"{caught} of {len(SILENT_FAULTS)} caught")
