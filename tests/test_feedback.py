"""What programs reach in tinygrad, the corpus that follows from it, and the programs that are made from that."""

import ast
import json
import random
import urllib.request
from collections import Counter

import pytest

from conftest import pins
from hcqfuzz.execution.reported import Reach
from hcqfuzz.execution.toolchain import package_folder
from hcqfuzz.outputs.reach import stretches
from hcqfuzz.probe.adapter import Pattern
from hcqfuzz.programs.depths import Depth
from hcqfuzz.programs.feedback import Feedback, readers_of
from hcqfuzz.programs.form import Devices, from_json, to_json, walk
from hcqfuzz.programs.generate import generate
from hcqfuzz.programs.source import runnable
from hcqfuzz.programs.supply import Supply, expression, first_valid
from hcqfuzz.store.corpus import REVISIONS_KEPT, add_reach, corpus_for
from hcqfuzz.store.database import Database
from test_programs import X, check, step

DEPTHS = [Depth.GRAPHS, Depth.KERNELS, Depth.COMPILED]


def entry(program, *points):
    return {"program": to_json(program) | {"depth": "graphs", "settings": []}, "points": list(points)}


@pytest.mark.slow
def test_a_campaign_keeps_a_corpus_goes_on_from_it_and_shows_what_it_has_reached(lab):
    assert "No small program" in lab.call("coverage").stdout
    flags = ["--spec=BertPieces", "--plain", *pins("PROGRAMS=25")]
    run, first = lab.fuzz(*flags, "--seed=1")[-1], lab.json("coverage")
    assert 0 < run["checks"]["compiled programs"] <= run["checks"]["programs"]
    assert first["corpus"] > 5 and 50 < first["device_independent_rules_fired"] < first["device_independent_rules"]
    lab.fuzz(*flags, "--seed=2")
    second = lab.json("coverage", "uop/symbolic")
    assert second["branches_reached"] > first["branches_reached"]
    assert second["curve"][-1][1] == second["branches_reached"] + second["rules_fired"]
    (file,) = second["files"]
    assert file["never_fired"] and file["never_fired"][:3] in lab.call("coverage", "uop/symbolic").stdout
    assert "no file" in lab.error("coverage", "nowhere")
    assert b"uop/symbolic.py" in urllib.request.urlopen(lab.dashboard() + "coverage").read()


def test_a_point_belongs_to_its_cheapest_program_and_the_corpus_outlives_a_revision(tmp_path):
    def corpus(revision):
        return {each["program"]: sorted(each["points"]) for each in json.loads(corpus_for(db, revision))["entries"]}

    db = Database(tmp_path, create=False)
    assert (
        add_reach(db, "old", [Reach(["a:1:0", "b:1:0", "c:1:0"], None, None), Reach(["a:1:0", "b:1:0"], 9, "1")]) == 2
    )
    assert (
        add_reach(db, "old", [Reach(["a:1:0"], 5, "2"), Reach(["b:1:0"], 12, "3"), Reach(["a:1:0"], None, None)]) == 0
    )
    assert corpus("old") == {1: ["b:1:0"], 2: ["a:1:0"]} and corpus("new") == {1: [], 2: []}
    add_reach(db, "old", [Reach(["b:1:0"], 3, "2")])
    assert corpus("old") == {2: ["a:1:0", "b:1:0"]}
    for revision in range(REVISIONS_KEPT):
        add_reach(db, f"new {revision}", [Reach(["a:1:0"], 5, "4")])
    assert corpus("old") == {4: []}


def test_a_program_is_offered_when_it_is_first_or_cheaper():
    short, long = (X, check("x")), (X, step("y", "neg", "$x"), check("y"))
    feedback = Feedback({})
    turns = [(None, Depth.GRAPHS), (long, Depth.KERNELS), (short, Depth.COMPILED), (short, Depth.KERNELS)]
    costs = [(feedback.note(["a:1:0"], *turn), feedback.costs["a:1:0"]) for turn in turns]
    assert [is_first for is_first, _ in costs] == [True, False, False, False]
    assert costs[0][1] > costs[1][1] == costs[2][1] > costs[3][1]


def test_a_run_with_a_setting_turns_to_the_programs_that_reach_its_readers():
    lines = readers_of(["WINO"], package_folder("tinygrad"))
    file, (first, _) = next((file, spans[0]) for file, spans in lines.items() if spans)
    entries = [entry((X, check("x")), f"{file}:{first}:0"), entry((X, check("x")), f"{file}:{first - 1}:0")]
    assert Feedback({"entries": entries}, ["WINO"], lines).focus == entries[:1]


@pytest.mark.parametrize("devices", [1, 4])
def test_every_source_gives_programs_that_are_valid_and_differ(devices):
    corpus = [entry(generate(3, number)[0], "a:1:0") for number in range(40)]
    supply = Supply(1, devices, False, DEPTHS, corpus)
    drawn = [supply(number) for number in range(300)]
    for program, reference, _ in drawn:
        ast.parse(runnable(from_json(json.loads(json.dumps(to_json(program), allow_nan=False)))))
        named = [leaf.numbers for each in walk(program) for leaf in each.leaves() if isinstance(leaf, Devices)]
        assert reference.checked and max(map(max, named), default=0) < devices
    assert len({runnable(each.program) for each in drawn}) > 280
    assert min(Counter(each.depth for each in drawn)[depth] for depth in DEPTHS) > 10
    assert runnable(supply(7).program) == runnable(drawn[7].program)


def test_an_expression_follows_the_pattern_of_a_rule():
    x = Pattern(name="x")
    pattern = Pattern(("ADD",), (x, Pattern(("MUL",), (x, Pattern(("CONST",), number=7)))))
    for seed in range(30):
        program, _ = first_valid(lambda generator=random.Random(seed): expression(pattern, generator))  # noqa: B008
        product = next(each for each in program if each.op.endswith("*") and each.args[1] == 7)
        assert any(each.op.endswith("+") and each.names() == [*product.names(), product.out] for each in program)


def test_lines_are_listed_in_stretches():
    assert stretches({9, 3, 4, 5, 11, 12}) == "3-5 9 11-12"
