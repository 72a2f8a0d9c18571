"""Adds an evaluation's batches up."""

from collections import Counter

import numpy as np

from .batch import Batch
from .results import SENTENCES, WORDS_HEAD, EvalResult


class Scores:
    def __init__(self) -> None:
        self.totals = Counter[str]()

    def add(self, batch: Batch, result: EvalResult, rows: int) -> None:
        guesses, labels = result[SENTENCES].guesses[:rows], batch.next_sentence_labels[:rows]
        parts = {"pairs": np.ones(rows), "right pairs": guesses == labels, "pair loss": result[SENTENCES].losses[:rows]}
        parts |= {"hits": guesses & labels, "guessed": guesses, "labelled": labels}
        if words := result.get(WORDS_HEAD):
            used = batch.masked_lm_weights[:rows] > 0
            parts |= {"words": used, "word loss": words.losses[:rows][used]}
            parts["right words"] = (words.guesses == batch.masked_lm_ids)[:rows][used]
        self.totals.update({name: part.sum(dtype=np.float64) for name, part in parts.items()})

    @property
    def score(self) -> float:
        """Masked-word accuracy, pooled over all positions as MLPerf does; or when classifying, F1."""
        totals = self.totals
        if totals["words"]:
            return totals["right words"] / totals["words"]
        return 2 * totals["hits"] / max(1, totals["guessed"] + totals["labelled"])

    def __str__(self) -> str:
        totals = self.totals
        pairs = totals["right pairs"] / totals["pairs"]
        if totals["words"]:
            loss = totals["word loss"] / totals["words"]
            return f"loss {loss:8.5f}  masked accuracy {self.score:.3f}  next sentence accuracy {pairs:.3f}"
        return f"loss {totals['pair loss'] / totals['pairs']:8.5f}  F1 {self.score:.3f}  accuracy {pairs:.3f}"
