"""Whether `matrix` flags planted slowdowns of 40 %, and nothing in ten comparisons with no change."""

from harness import Benchmark, hcqfuzz, pins
from hcqfuzz.outputs.matrix_table import note
from planted import Fault, plant, slowed

benchmark = Benchmark("slowdowns", __doc__, unchanged=10)
CELL = ["--mode=train", "--precision=float32", "--gpus=1", *pins("NOOPT=1"), "--dir", benchmark.folder / "runs"]
# Each slows the part of tinygrad that is most of that time, by as much as makes it 40 % of the whole.
FAULTS = {
    "step": slowed("engine/jit.py", "CapturedJit.__call__", 0.55),
    "compile": slowed("codegen/__init__.py", "do_to_program", 0.7),
}


def compare(name, fault=None, *flags):
    tinygrad = plant(fault or Fault("tensor.py", ""), benchmark.folder / "tinygrad")
    cell = benchmark.once(name, lambda: hcqfuzz("matrix", *CELL, "--tinygrad", tinygrad, *flags)[0][0])
    print(f"{name}: {cell['verdict']} {cell['bug'] or ''}; {note(cell)}", flush=True)


compare("baseline", None, "--save-baseline")
for number in range(benchmark.args.unchanged):
    compare(f"unchanged {number}")
for name, fault in FAULTS.items():
    compare(f"slower {name}", fault)
