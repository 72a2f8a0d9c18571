"""Decides which steps are checked, and checks them in the order in which a fault would spread."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from ..batch import Array, Batch
from ..config import Config
from ..report import Failure, busy, emit
from ..results import Copies, EvalResult, State, StepResult
from ..weights import count_parameters
from .judge import Closest, Expected, Judge, rms
from .oracle import ExpectedStep, ReferenceOracle
from .rounding import Precision
from .twin import TWIN_STEPS, TwinOracle, sample
from .update import check_update

ReadState = Callable[[], Iterable[tuple[str, str, Copies]]]
# Tokens times parameters. At this size numpy takes about a second for a checked step.
MOST_REFERENCE_WORK = 5e8
ALWAYS_CHECKED_STEPS = 10
JIT_STAGES = 3  # eager, capture, replay
DROPOUT_SIGMAS = 7  # a fair mask is this far off once in 10**11 times


def choose_oracle(config: Config, *, twin: bool) -> ReferenceOracle | TwinOracle | None:
    work = count_parameters(config.shape) * max(config.batch_size, config.eval_batch_size) * config.shape.seq_len
    if config.check == "reference" or (config.check == "auto" and work <= MOST_REFERENCE_WORK):
        return ReferenceOracle(config)
    return None if config.check == "none" or not twin else TwinOracle(config)


class Checker:
    def __init__(
        self, config: Config, oracle: ReferenceOracle | TwinOracle | None, read_state: ReadState, resumed_at: int
    ) -> None:
        self.resumed_at = resumed_at
        self.config, self.oracle, self.read_state = config, oracle, read_state
        self.counts: Counter[str] = Counter()
        self.closest: dict[str, Closest] = {}
        self.known_state: tuple[int, State] | None = None
        self.last_masks: list[Array] = []

    def checks_step(self, step: int) -> bool:
        if not isinstance(self.oracle, ReferenceOracle):
            return self.oracle is not None and step <= TWIN_STEPS
        # A long run is checked after its 1st, 2nd, 4th, 8th ... eval, so that checking stays cheap.
        evals, since = divmod(step - 1, self.config.eval_every)
        return step - self.resumed_at <= ALWAYS_CHECKED_STEPS or (since < JIT_STAGES and evals.bit_count() == 1)

    def state_after(self, step: int) -> State:
        """The state now, which is after `step`. Fails if the replicas differ."""
        if self.known_state is None or self.known_state[0] != step:
            state = State()
            for part, name, copies in self.read_state():
                self.check_replicas(Judge(step, self.closest), f"{name} ({part.replace('_', ' ')})", copies)
                getattr(state, part)[name] = copies[0]
            self.known_state = step, state
        return self.known_state[1]

    def check_replicas(self, judge: Judge, tensor: str, copies: Copies) -> None:
        # Replicas run the same kernels on the same numbers. Only atomics add in an order of their own.
        noise = Precision.of(self.config).typical_error * rms(copies[0]) if self.config.atomics else 0.0
        for copy in copies[1:]:
            if not np.array_equal(copy, copies[0], equal_nan=True):
                judge.close("replicas", "a device's copy", tensor, copy, Expected(copies[0], noise))

    def check_step(self, step: int, batch: Batch, loss_scale: float, before: State | None, result: StepResult) -> None:
        """`before` is the state that a checked step started from, and None for any other step."""
        judge = Judge(step, self.closest)
        if not math.isfinite(result.loss + result.norm):
            self.excuse_overflow(judge, batch, loss_scale, before, result)
        if self.oracle is None:
            return
        if result.loss < -1e-3:
            raise judge.fail("forward", "loss is wrong", "loss", f"{result.loss:.4g} is negative")
        self.check_replicas(judge, "loss", result.losses)
        self.check_replicas(judge, "gradient norm", result.norms)
        self.counts.update(["invariants"] + ["replicas"] * (self.config.devices > 1))
        if before is None:
            return
        self.check_masks(judge, result.masks)
        if isinstance(self.oracle, ReferenceOracle):
            with busy("checking"):
                expected: ExpectedStep | None = self.oracle.expect_step(before.weights, batch, result.masks, loss_scale)
        else:
            expected = self.oracle.expect_step(step)
            if not math.isfinite(result.norm) or expected is None:
                self.oracle.recorded.clear()  # one skipped a batch, so the two have parted ways
        if expected is not None:
            emit("reference", step=step, loss=f"{float(expected.loss.value):.6g}")
            judge.close("forward", "loss", "loss", result.loss, expected.loss)
        self.check_gradients_and_update(judge, before, result, expected if math.isfinite(result.norm) else None)

    def check_gradients_and_update(
        self, judge: Judge, before: State, result: StepResult, expected: ExpectedStep | None
    ) -> None:
        after, twin = self.state_after(judge.step), isinstance(self.oracle, TwinOracle)
        # Last layers first: that is where a wrong gradient starts.
        for name in reversed(before.weights):
            gradient = check_update(judge, self.config, name, before, after, result)
            if expected is not None:
                wanted = expected.gradients[name]
                got = sample(gradient.value) if twin else gradient.value
                judge.close("backward", "gradient", name, got, Expected(wanted.value, wanted.noise + gradient.noise))
        self.counts["update"] += 1
        if expected is not None:
            judge.close("backward", "gradient norm", "all gradients", result.norm, expected.norm)
            self.counts.update(["twin" if twin else "reference"] + ["read-gradients"] * bool(result.gradients))

    def check_masks(self, judge: Judge, masks: list[Array]) -> None:
        """The reference takes the run's masks on trust, so see that they are fair and fresh."""
        rate = self.config.dropout
        for index, mask in enumerate(masks):
            trials = [("dropout rate is wrong", "dropped", ~mask, rate)]
            others = [*masks[:index][-2:], *self.last_masks[index : index + 1]]
            differing = 2 * rate * (1 - rate)
            trials += [("dropout repeats", "changed", mask != o, differing) for o in others if o.shape == mask.shape]
            for what, verb, hits, chance in trials:
                # The constant term covers the binomial's long tail in tiny masks, the last one a
                # threshold rounded to bfloat16.
                allowed = DROPOUT_SIGMAS * math.sqrt(hits.size * chance * (1 - chance)) + 8
                allowed += 4 * Precision.of(self.config).compute.unit * hits.size
                if abs(np.count_nonzero(hits) - chance * hits.size) > allowed:
                    evidence = f"{hits.mean():.1%} {verb}, expected {chance:.1%} ± {allowed / hits.size:.1%}"
                    raise judge.fail("forward", what, f"dropout {index + 1}", evidence)
        self.last_masks = masks

    def excuse_overflow(
        self, judge: Judge, batch: Batch, loss_scale: float, before: State | None, result: StepResult
    ) -> None:
        """Returns only if a lower loss scale can honestly be expected to help."""
        forward, backward = False, self.config.precision == "half" and loss_scale > 1
        if self.config.precision == "half" and isinstance(self.oracle, ReferenceOracle):
            weights = (before or self.state_after(judge.step)).weights
            forward, backward = self.oracle.overflows(weights, batch, result.masks, loss_scale)
        if forward:
            raise Failure("unsupported", "the model's values do not fit in half", f"step {judge.step}")
        judge.finite("forward", "loss", "loss", result.loss)
        if not backward:
            for name, gradient in reversed(result.gradients.items()):
                judge.finite("backward", "gradient", name, gradient)
            judge.finite("backward", "gradient", "gradient norm", result.norm)

    def check_eval(self, step: int, index: int, batch: Batch, result: EvalResult) -> None:
        judge = Judge(step, self.closest)
        for head, own in result.items():
            judge.finite("forward", "eval loss", head, own.losses)
        if isinstance(self.oracle, TwinOracle) and index < TWIN_STEPS and not self.config.trains:
            self.oracle.check_eval(judge, index, result)
            self.counts["twin"] += 1
        if isinstance(self.oracle, ReferenceOracle) and index < JIT_STAGES and self.checks_step(step + 1):
            weights = self.state_after(step).weights
            with busy("checking"):
                self.oracle.check_eval(judge, weights, batch, result)
            self.counts["eval"] += 1

    def digest(self, step: int) -> str:
        weights = hashlib.sha256()
        for name, values in self.state_after(step).weights.items():
            Judge(step, self.closest).finite("update", "weight change", name, values)
            weights.update(values.tobytes())
        return weights.hexdigest()[:16]
