"""Prepared text, labelled pairs, pretrained weights, checkpoints and MLPerf's log."""

import json
import os
import pickle
import random
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from bert.batch import Batch
from bert.config import SIZES, read_config
from bert.inputs.basedir import read_samples
from bert.inputs.generated import make_batch
from bert.inputs.pairs import read_pairs
from bert.inputs.samples import Samples
from bert.report import Failure
from bert.weights import initial_weights
from conftest import QUICK, pins, wait_until

WORDS = ["red", "green", "blue", "cat", "dog", "runs", "sleeps", "the", "a"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "##s", *WORDS]
PAIRS = 'Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\tHe said, "no.\tHe refused.\n0\t9\t10\tA; b\tC, d\n'
CSV = "label,sentence1,sentence2\n"
# The shape that the other tests train, so that its kernels are in the cache.
SAME_SHAPE = "BASEDIR=data BERT_VOCAB=112"


@pytest.fixture
def prepare(lab):
    rng = random.Random(0)
    sentences = (
        " ".join(rng.choices(WORDS, k=3)).capitalize() + "s." + rng.choice([" ", "\n", " ", "\n\n"]) for _ in range(600)
    )
    lab.write("text.txt", "".join(sentences))
    lab.write("vocab.txt", "\n".join(VOCABULARY))
    return lambda text, out: lab.json("prepare", text, "--out", out, "--tokenizer=.", "--seq-len=14", "--predictions=3")


def test_prepared_text_is_what_bert_expects_and_trains(lab, prepare):
    counts = prepare("text.txt", "data")
    train = pickle.loads((lab.folder / "data/train/00000.pkl").read_bytes())
    assert len(train) == counts["train_samples"] > 8 * counts["eval_samples"] > 0
    assert 0.3 < np.mean([sample["next_sentence_labels"] for sample in train]) < 0.7
    for sample in train:
        tokens, used = sample["input_ids"][0].copy(), sample["masked_lm_weights"] > 0
        tokens[sample["masked_lm_positions"][used]] = sample["masked_lm_ids"][used]
        text = " ".join(VOCABULARY[token] for token in tokens)
        assert re.fullmatch(r"\[CLS\] [a-z#. ]+ \[SEP\] [a-z#. ]+ \[SEP\]( \[PAD\])*", text)
        assert sample["segment_ids"].argmax() == list(tokens).index(3) + 1
    run = lab.train(f"{SAME_SHAPE} MAX_EVAL_STEPS=9")
    assert run["verdict"] == "pass" and {"reference", "eval"} <= run["checks"].keys()
    assert "there already" in lab.error("prepare", "text.txt", "--out=data", "--tokenizer=.")


def test_text_as_windows_saves_it_gives_the_same_data_and_other_bytes_an_error(lab, prepare):
    text = (lab.folder / "text.txt").read_text()
    (lab.folder / "windows.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    prepare("text.txt", "one"), prepare("windows.txt", "other")
    assert (lab.folder / "one/eval.pkl").read_bytes() == (lab.folder / "other/eval.pkl").read_bytes()
    for content, problem in ((text.encode("utf-16"), "not UTF-8"), (b"", "too little text")):
        (lab.folder / "bad.txt").write_bytes(content)
        assert re.search(f"bad.txt.*{problem}", lab.error("prepare", "bad.txt", "--out=bad", "--tokenizer=."))
    assert not list(lab.folder.glob("bad")) + list(lab.folder.glob(".*"))


def test_missing_or_damaged_data_is_a_set_up_error_that_names_the_file(lab, prepare):
    def problem(settings):
        run = lab.train(settings)
        assert run["verdict"] == "setup-error"
        return run["title"]

    assert "data/eval.pkl" in problem(SAME_SHAPE) and "nowhere" in problem("INIT_CKPT_DIR=nowhere")
    prepare("text.txt", "data")
    assert "BERT_SEQ_LEN is 20" in problem(f"{SAME_SHAPE} BERT_SEQ_LEN=20")
    (shard := lab.folder / "data/train/00000.pkl").write_bytes(shard.read_bytes()[:5000])
    assert "data/train/00000.pkl" in problem(SAME_SHAPE)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_pickle_gives_its_arrays_and_runs_no_code(tmp_path, protocol):
    class Attack:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "owned"),)

    batch, file = make_batch(SIZES["small"], 0, "train", 0, 5), tmp_path / "eval.pkl"
    samples = [{name: part[row : row + 1].copy() for name, part in batch._asdict().items()} for row in range(5)]
    file.write_bytes(pickle.dumps(samples, protocol))
    assert all(map(np.array_equal, read_samples(file), batch, strict=False))
    for spoilt in (Attack(), np.array([[None] * 14]), np.full((1, 14), -1), np.zeros((1, 13), np.int32), 3):
        file.write_bytes(pickle.dumps([samples[0], samples[1] | {"input_ids": spoilt}], protocol))
        with pytest.raises(Failure, match=r"eval\.pkl"):
            read_samples(file)
    assert not (tmp_path / "owned").exists()


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 7), st.integers(0, 20))
def test_an_epoch_has_each_sample_once_and_a_cursor_resumes_it(sizes, batch_size, taken):
    def source():
        starts = np.cumsum([0, *sizes])
        shards = [Batch(*[np.arange(start, start + size)] * 7) for start, size in zip(starts, sizes, strict=False)]
        return Samples(replace(read_config({}), batch_size=batch_size), [lambda s=s: s for s in shards], shards[0])

    first, resumed = source(), source()
    epoch = np.concatenate([first.next_batch().input_ids for _ in range(sum(sizes) + taken)])[: sum(sizes)]
    assert sorted(epoch) == list(range(sum(sizes)))
    resumed.cursor = first.cursor
    assert list(resumed.next_batch().input_ids) == list(first.next_batch().input_ids)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PAIRS.replace("\n", "\r\n"),
        "My pairs\n\n" + PAIRS.replace("Quality", "QUALITY").replace("\n", "\n\t\t\n"),
        PAIRS.replace('He said, "no.', '"He said, ""no."'),
        '"label"\t"sentence1"\t"sentence2"\n"1"\t"He said, ""no."\t"He refused."\n"0"\t"A; b"\t"C, d"',
        'sentence1,sentence2,label\n"He said, ""no.",He refused.,1\nA; b,"C, d",0\n',
        'label,sentence1,sentence2\n1.0,"He said, ""no.",He refused.\n0.0,A; b,"C, d"',
        'Label;Sentence 1;Sentence 2\n1;"He said, ""no.";He refused.\n0;"A; b";C, d',
    ],
)
def test_pairs_read_the_same_however_they_were_saved(tmp_path, text):
    (file := tmp_path / "pairs.tsv").write_bytes(text.encode())
    assert read_pairs(file) == [(1, 'He said, "no.', "He refused."), (0, "A; b", "C, d")]


def test_a_quoted_line_break_stays_in_its_sentence(tmp_path):
    (file := tmp_path / "pairs.csv").write_bytes(f'{CSV}1,"One\r\n\r\ntwo",b\r\n0,c,d'.encode())
    assert read_pairs(file) == [(1, "One\n\ntwo", "b"), (0, "c", "d")]


def test_an_unclosed_quote_is_a_set_up_error_that_names_its_line(lab):
    lab.write("pairs.csv", f'{CSV}1,a,b\n1,a,"b\n0,c,d\n1,e,f\n')
    run = lab.train("PAIRS=pairs.csv", spec="BertFinetune")
    assert run["verdict"] == "setup-error" and "pairs.csv: line 3 has a quote that is not closed" in run["title"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (PAIRS + "yes\t1\t2\ta\tb", "line 4"),
        (PAIRS + "1\ta", "line 4"),
        ("1\ta\tb", "header"),
        (CSV + '1,"a\nb",c\nyes,d,e', "line 4 has the label"),
        (CSV + '1,a,"b\n0,c,d\n1,e,f"\n', "line 2 has a quote"),
        (CSV + '1,"a,b\n0,c,d\n1,"e",f\n', "line 2 has a quote"),
        (CSV + '1,"No" he said,b\n', "line 2 has a quote"),
    ],
)
def test_a_bad_table_of_pairs_names_its_line(tmp_path, text, problem):
    (file := tmp_path / "pairs.tsv").write_text(text)
    with pytest.raises(Failure, match=f"pairs.tsv.*{problem}"):
        read_pairs(file)


@pytest.mark.slow
def test_fine_tuning_learns_from_a_table_of_pairs(lab, prepare):
    rng = random.Random(0)
    pairs = [[" ".join(rng.choices(WORDS, k=4)) for _ in range(2)] for _ in range(400)]
    lab.write(
        "pairs.tsv", "label\tsentence1\tsentence2\n" + "".join(f"{int('cat' in a + b)}\t{a}\t{b}\n" for a, b in pairs)
    )
    lab.share_cache()
    settings = pins("PAIRS=pairs.tsv TOKENIZER=. BERT_VOCAB=112 BERT_SEQ_LEN=14 NOOPT=1 TARGET=0.97")
    (run,) = lab.fuzz("--spec=BertFinetune", "--plain", "--seed=1", *settings)
    assert run["verdict"] == "pass" and run["metrics"]["accuracy"] >= 0.97


@pytest.mark.slow
def test_weights_load_under_tinygrads_names_and_the_old_ones_of_hugging_face(lab):
    (seeded,) = [lab.train(spec="BertInfer")]
    weights = initial_weights(SIZES["small"], seeded["seed"])
    for folder, old, new in (("tiny", "bert.pooler", "cls.pooler"), ("hub", "LayerNorm.weight", "LayerNorm.gamma")):
        (lab.folder / folder).mkdir()
        lab.write(f"{folder}/config.json", json.dumps({"num_attention_heads": 3}))
        stored = {name.replace(old, new): values.astype(np.float32) for name, values in weights.items()}
        save_file(stored, lab.folder / folder / "model.safetensors")
        assert lab.train(f"INIT_CKPT_DIR={folder}", spec="BertInfer")["digest"] == seeded["digest"]
    save_file({name: -values for name, values in stored.items()}, lab.folder / "hub/model.safetensors")
    assert lab.train("INIT_CKPT_DIR=hub", spec="BertInfer")["digest"] != seeded["digest"]


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights_and_rotates_only_its_own_files(lab, prepare):
    prepare("text.txt", "data")
    settings = f"{SAME_SHAPE} DISABLE_DROPOUT=0 BENCHMARK=400"
    unbroken = lab.train(settings)
    (folder := lab.folder / "ckpts").mkdir()
    theirs = lab.write("ckpts/bert-0123456789-00000001.safetensors", "")
    settings += " CKPT=1 SAVE_CKPT_FREQ=7 KEEP_CKPT_AMOUNT=2 RESUME=1"
    daemon = lab.start("run", "--spec=TrainBertShort", "--plain", "--seed=1", "--runs=1", *pins(f"{QUICK} {settings}"))
    wait_until(lambda: len(list(folder.glob("*.safetensors"))) > 2)
    for process in (daemon, *lab.processes()):
        process.kill()
    resumed = lab.train(settings)
    assert (resumed["digest"], resumed["verdict"]) == (unbroken["digest"], "pass")
    assert resumed["checks"]["invariants"] < 400 and theirs.exists() and len(list(folder.iterdir())) == 3
    assert "cls.predictions.bias" in load_file(last := max(set(folder.iterdir()) - {theirs}))
    assert {"reference", "update"} <= lab.train(f"{settings} CHECK_TOKENS=48")["checks"].keys()  # with no step left
    assert "batch_size was 12" in lab.train(f"{settings} BS=8 RESUME={last}")["title"]


@pytest.mark.slow
def test_mlperfs_checker_accepts_the_log_of_a_run_that_reaches_the_target(lab):
    lab.share_cache()
    lab.fuzz("--spec=TrainBert", "--plain", "--seed=1", *pins("NOOPT=1 LOGMLPERF=1 MLPERF_LOG=result.log"))
    check = [sys.executable, "-m", "mlperf_logging.compliance_checker", "--ruleset=5.0.0", "result.log"]
    done = subprocess.run(check, cwd=lab.folder, capture_output=True, text=True)
    assert done.returncode == 0 and "SUCCESS" in done.stdout + done.stderr, done.stdout + done.stderr
    assert '"value": "open"' in (lab.folder / "result.log").read_text()
