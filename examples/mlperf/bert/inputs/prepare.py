"""Makes a BASEDIR from plain text: pairs of passages, with words masked as for MLPerf's BERT."""

import pickle
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..batch import Array, Batch
from ..report import BadSetting
from .files import SPECIAL_TOKENS, lines_of
from .samples import HELD_OUT_EVERY, MOST_EVAL_SAMPLES

Document = list[list[int]]  # the tokens of each sentence
SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
MOST_SENTENCES = 200  # a longer document is cut, so that text with no blank lines streams too
SHARD_TOKENS = 2_000_000
MASKED_SHARE = 0.15


@dataclass
class Preparer:
    tokenizer: Any
    length: int
    predictions: int
    rng: np.random.Generator

    def documents(self, files: Sequence[Path]) -> Iterator[Document]:
        """A blank line ends a document, and a line or a full stop ends a sentence."""
        for file in files:
            document: Document = []
            for line in lines_of(file):
                for sentence in SENTENCE_END.split(line):
                    if tokens := self.tokenizer.encode(sentence, add_special_tokens=False).ids:
                        most = (self.length - 3) // 2  # so that two always fit
                        document += [tokens[start : start + most] for start in range(0, len(tokens), most)]
                    if document and (not line.strip() or len(document) >= MOST_SENTENCES):
                        yield document
                        document = []
            yield from [document] if document else []

    def shards(self, files: Sequence[Path]) -> Iterator[list[Document]]:
        shard, size = [], 0
        for document in self.documents(files):
            shard.append(document)
            if (size := size + sum(map(len, document))) >= SHARD_TOKENS:
                yield shard
                shard, size = [], 0
        yield shard

    def pairs(self, shard: list[Document]) -> Iterator[tuple[list[int], list[int], int]]:
        """Two passages, and 1 if the second was taken from elsewhere."""
        room = self.length - 3
        for number, document in enumerate(shard):
            start = 0
            while start < len(document) - 1:
                end = start + int(np.searchsorted(np.cumsum([len(s) for s in document[start:]]), room, "right"))
                middle = int(self.rng.integers(start + 1, end))
                first = [token for sentence in document[start:middle] for token in sentence]
                unrelated, following = int(self.rng.integers(2)), document[middle:end]
                if unrelated:
                    others = document[:start] + document[end:]
                    if len(shard) > 1:
                        others = shard[(number + self.rng.integers(1, len(shard))) % len(shard)]
                    unrelated = int(bool(others))
                    following = others[self.rng.integers(len(others)) :] if others else following
                yield (
                    first,
                    [token for sentence in following for token in sentence][: room - len(first)],
                    int(unrelated),
                )
                start = middle if unrelated else end

    def sample(self, first: list[int], second: list[int], unrelated: int) -> dict[str, Array]:
        pad, _, begin, separator, mask = map(self.tokenizer.token_to_id, SPECIAL_TOKENS)
        tokens = np.array([begin, *first, separator, *second, separator])
        words = np.delete(np.arange(1, len(tokens) - 1), len(first))
        count = min(self.predictions, max(1, round(MASKED_SHARE * len(words))))
        positions = np.sort(self.rng.choice(words, count, replace=False))
        answers, luck = tokens[positions], self.rng.random(count)
        random_words = self.rng.integers(self.tokenizer.get_vocab_size(), size=count)
        tokens[positions] = np.select([luck < 0.8, luck < 0.9], [mask, random_words], answers)

        def row(values: Any, width: int, filler: int = 0, dtype: type = np.int32) -> Array:
            filled: Array = np.full((1, width), filler, dtype)
            filled[0, : len(values)] = values
            return filled

        return Batch(
            row(tokens, self.length, pad),
            row(np.ones(len(tokens)), self.length),
            row(np.arange(len(tokens)) > len(first) + 1, self.length),
            row(positions, self.predictions),
            row(answers, self.predictions),
            row(np.ones(count), self.predictions, dtype=np.float32),
            row([unrelated], 1),
        )._asdict()

    def write(self, files: Sequence[Path], out: Path) -> dict[str, int]:
        """The folder appears whole or not at all."""
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise BadSetting(f"{out} is there already; name a new or empty folder")
        out.absolute().parent.mkdir(parents=True, exist_ok=True)
        held_out: list[dict[str, Array]] = []
        trained = 0
        with tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".") as scratch:
            (folder := Path(scratch, "data")).joinpath("train").mkdir(parents=True)
            for number, shard in enumerate(self.shards(files)):
                samples = [self.sample(*pair) for pair in self.pairs(shard)]
                spare = slice(1, HELD_OUT_EVERY * (MOST_EVAL_SAMPLES - len(held_out)), HELD_OUT_EVERY)
                held_out += samples[spare]
                del samples[spare]
                if samples:
                    (folder / "train" / f"{number:05}.pkl").write_bytes(pickle.dumps(samples, 4))
                    trained += len(samples)
            if not held_out:
                raise BadSetting(f"{', '.join(map(str, files))}: too little text for two samples of two sentences each")
            (folder / "eval.pkl").write_bytes(pickle.dumps(held_out, 4))
            folder.rename(out)
        return {"train_samples": trained, "eval_samples": len(held_out)}
