"""The training loop."""

import math
import time
from pathlib import Path

import numpy as np

from .check.checker import Checker, choose_oracle
from .check.twin import TWIN_STEPS, record_step
from .config import Config
from .data import make_batch
from .report import Failure, emit
from .steps import Trainer
from .weights import Arrays


def train(config: Config) -> None:
    oracle = choose_oracle(config)  # before the device is opened: a twin needs it first
    trainer = Trainer(config)
    checker = Checker(config, oracle, trainer.read_state)
    try:
        last_step = run_steps(config, trainer, checker)
        digest = checker.digest(last_step)
        # Atomics add in the order in which threads arrive, so the same run may round differently.
        emit("digest", digest=digest, repeatable=not config.atomics)
        print(f"done: weights {digest}, checks: {', '.join(checker.counts) or 'none'}")
    finally:
        emit("checks", counts=checker.counts, closest={what: c._asdict() for what, c in checker.closest.items()})


def run_steps(config: Config, trainer: Trainer, checker: Checker) -> int:
    loss_scale, accuracy = config.loss_scale, 0.0
    for step in range(1, config.steps + 1):
        batch = make_batch(config.shape, config.seed, "train", step, config.batch_size)
        before = checker.state_after(step - 1) if checker.checks_step(step) else None
        started, rate = time.perf_counter(), config.learning_rate(step)
        result = trainer.train(batch, rate, loss_scale, detailed=before is not None)
        seconds = time.perf_counter() - started
        print(f"step {step:5d}  loss {result.loss:8.5f}  grad norm {result.norm:8.4f}  lr {rate:.2e}  {seconds:7.3f} s")
        emit("step", step=step, steps=config.steps, loss=f"{result.loss:.6g}", seconds=round(seconds, 4))
        checker.check_step(step, batch, loss_scale, before, result)
        if not math.isfinite(result.norm):
            loss_scale /= 2
            print(f"gradients overflowed: batch skipped, loss scale now {loss_scale:g}")
        if config.eval_batches and (step % config.eval_every == 0 or step == config.steps):
            accuracy = evaluate(config, trainer, checker, step)
            if config.target is not None and accuracy >= config.target:
                return step
    if config.target is not None:
        detail = f"{accuracy:.3f} after {config.steps} steps, target {config.target}"
        raise Failure("wrong-result", "training missed its target accuracy", detail)
    return config.steps


def evaluate(config: Config, trainer: Trainer, checker: Checker, step: int) -> float:
    """Masked-word accuracy, pooled over all positions as MLPerf does."""
    trainer.release(trainer.train_jit)
    totals = np.zeros(4)
    for index in range(config.eval_batches):
        batch = make_batch(config.shape, config.seed, "eval", index, config.eval_batch_size)
        result = trainer.evaluate(batch)
        emit("progress", doing="evaluating")
        checker.check_eval(step, index, batch, result)
        used = batch.masked_lm_weights > 0
        right_words = (result.word_guesses == batch.masked_lm_ids)[used].sum()
        right_sentences = (result.sentence_guesses == batch.next_sentence_labels).mean()
        totals += used.sum(), right_words, result.word_losses[used].sum(), right_sentences
    trainer.release(trainer.eval_jit)
    accuracy, loss, sentences = totals[1] / totals[0], totals[2] / totals[0], totals[3] / config.eval_batches
    print(f"eval {step:5d}  loss {loss:8.5f}  masked accuracy {accuracy:.3f}  next sentence accuracy {sentences:.3f}")
    return float(accuracy)


def record_twin(config: Config, path: Path) -> None:
    trainer, recorded = Trainer(config), Arrays()
    for step in range(1, min(TWIN_STEPS, config.steps) + 1):
        batch = make_batch(config.shape, config.seed, "train", step, config.batch_size)
        result = trainer.train(batch, config.learning_rate(step), config.loss_scale, detailed=True)
        print(f"twin {step:5d}  loss {result.loss:8.5f}  grad norm {result.norm:8.4f}")
        emit("progress", doing=f"twin step {step}")
        recorded |= record_step(step, result)
    np.savez(path, allow_pickle=False, **recorded)
