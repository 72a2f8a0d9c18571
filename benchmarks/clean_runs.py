"""Runs sound settings over all precisions, shapes and device counts. Any failure is a false alarm."""

from collections import Counter

from harness import Benchmark, hcqfuzz

SOUND_SPEC = """
import math
from dataclasses import replace
from hcqfuzz.planning.catalog import Catalog

Short = Catalog().spec("TrainBertShort")
ALWAYS = {"DEFAULT_FLOAT", "GPUS", "BS", "BERT_HIDDEN", "BERT_SEQ_LEN", "BERT_VOCAB", "NOOPT"}
SOMETIMES = {"EVAL_BS", "BERT_LAYERS", "BERT_HEADS", "BERT_INTERMEDIATE", "BERT_PREDICTIONS", "SUM_DTYPE",
             "LOSS_SCALER", "OPTIM_DTYPE", "JIT", "CONST_LR", "DISABLE_DROPOUT", "READ_GRADIENTS",
             "RESET_STEP", "RING", "LRU"}

class Sound(Short):
    knobs = [
        replace(knob, weight=math.inf) if knob.name in ALWAYS
        else knob if knob.name in SOMETIMES else replace(knob, values=())
        for knob in Short.knobs
    ]
"""

benchmark = Benchmark("clean-runs", __doc__, jobs=2, runs=151)
spec = benchmark.folder / "sound.py"
spec.write_text(SOUND_SPEC)


def fuzz(seed):
    flags = ["--specs", spec, "--runs=1", f"--seed={seed}", "--repeat-share=0", "--no-minimize"]
    return hcqfuzz("run", *flags, "--dir", benchmark.folder / "runs")[0]


verdicts, precisions, closest = Counter(), Counter(), {}
for seed, run in benchmark.each(range(benchmark.args.runs), fuzz):
    verdicts[run["verdict"]] += 1
    if run["verdict"] != "pass":
        print(f"seed {seed}: {run['id']} {run['verdict']}: {run['title']}: {run['detail']}", flush=True)
    precision = run["env"]["DEFAULT_FLOAT"] + "".join(f" {n}" for n in ("SUM_DTYPE", "OPTIM_DTYPE") if n in run["env"])
    precisions[precision] += 1
    for what, found in run["closest"].items():
        closest[precision, what] = max(closest.get((precision, what), found), found, key=lambda c: c["share"])
print(dict(verdicts), dict(precisions), sep="\n")
for (precision, what), found in sorted(closest.items()):
    figures = f"error {found['error']:.1e}, tolerance {found['tolerance']:.1e}, share {found['share']:.2f}"
    print(f"{precision:32} {what:14} {figures}  {found['tensor']}")
