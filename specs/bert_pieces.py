"""Small programs made of BERT's pieces. Here the seed draws the programs, and mostly leaves the settings alone."""

from dataclasses import replace

from _bert_knobs import USUAL_CARDS, on_host
from hcqfuzz import DeviceSpec, Knob, KnobSpec, Settings
from hcqfuzz.planning.knobs import chance
from hcqfuzz.planning.tinygrad_knobs import EXPERIMENTAL, on, on_gpu

PLAIN_SHARE = 0.3  # of plans. A bug that needs no setting matters most, and is quickest to confirm


def renderers(s: Settings) -> list[str]:
    """The CPU's others are left out: X86 is unfinished, and LLVM's faults are mostly its old library's."""
    return s.device.alternatives() if on_gpu(s) else []


def devices(s: Settings) -> int | None:
    """Unless it is set, programs use up to four."""
    most = s.device.most_gpus if on_host(s) else min(s.cards, USUAL_CARDS)
    return None if on_host(s) and most >= 4 else most


def programs(s: Settings) -> int:
    """A setting has a say in few programs, and a run with one draws mostly those."""
    is_plain = s.keys() <= {"DEV", "GPUS", "PARALLEL", "SEED", "DEPTH"}
    return (1200 if is_plain else 200) // (4 * min(3, s.device.slowdown) if on_gpu(s) else 1)


class BertPieces(KnobSpec):
    """Checks hundreds of small programs over tinygrad's public API against numpy."""

    cmd = ("python3", "-P", "{package}/programs/main.py")
    weight = 3.0
    usual_seconds = 10
    timeout = 15 * 60
    stall_seconds = 120  # a program that sticks is ended long before, by the run itself
    needs = ("programs",)
    most_turned = 2  # each setting gets a share of the run's programs
    experimental = EXPERIMENTAL
    knobs = (
        Knob("DEV", lambda s: s.device.target, renderers, weight=4),
        Knob("GPUS", devices),
        Knob("PARALLEL", 0),  # starting compile workers would take longer than a program does
        Knob("NOOPT", None, [1], weight=2),
        Knob("NUM_CPU_THREADS", None, [1, 3, 4], when=on("CPU")),
        Knob("JIT", None, [2]),
        Knob("LRU", None, [0]),
        Knob("TC", None, [0], when=on_gpu),
        Knob("USE_ATOMICS", None, [1], when=on("CPU", "AMD"), weight=0.5),
        Knob("ALL2ALL", None, [2], weight=0.5),
        Knob("LATE_ALLREDUCE", None, [0], weight=0.5),
        Knob("ALLREDUCE_CAST", None, [0], weight=0.5),
        Knob("WINO", None, [1], weight=2),
        Knob("RING", None, [2]),
        Knob("MAX_KERNEL_BUFFERS", None, [3, 4]),
        Knob("TRANSCENDENTAL", None, [2]),
        Knob("DISABLE_FAST_IDIV", None, [0]),
        Knob("EMULATED_DTYPES", None, ["long", "half"]),
        Knob("SPEC", None, [2]),
        Knob("PROGRAMS", programs),
        Knob("DEPTH", None),
    )

    def prepare(self, dev: DeviceSpec, seed: int) -> None:
        if chance(seed, "default settings") < PLAIN_SHARE:
            self.request = replace(self.request, plain=True)
        super().prepare(dev, seed)
        if "PROGRAMS" not in self.request.pins:
            self.env = {"NEW_BUGS": "10", **self.env}
