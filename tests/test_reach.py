"""What programs reach in tinygrad, and the programs of a run that is aimed at some of its lines."""

import ast
import json
import random
import urllib.request
from collections import Counter

import pytest

from conftest import pins
from hcqfuzz.execution.toolchain import package_folder
from hcqfuzz.outputs.reach import stretches
from hcqfuzz.probe.adapter import Pattern
from hcqfuzz.programs.depths import Depth
from hcqfuzz.programs.focus import Focus, Parent, readers_of
from hcqfuzz.programs.form import Devices, from_json, to_json, walk
from hcqfuzz.programs.generate import generate
from hcqfuzz.programs.source import runnable
from hcqfuzz.programs.supply import Supply, expression, first_valid
from hcqfuzz.store.database import Database
from hcqfuzz.store.points import REVISIONS_KEPT, add_points, points_of
from test_programs import X, check, step

DEPTHS = [Depth.GRAPHS, Depth.KERNELS, Depth.COMPILED]


@pytest.mark.slow
def test_a_campaign_shows_what_it_has_reached(lab):
    assert "No small program" in lab.call("coverage").stdout
    flags = ["--spec=BertPieces", "--plain", *pins("PROGRAMS=25")]
    run, first = lab.fuzz(*flags, "--seed=1")[-1], lab.json("coverage")
    assert 0 < run["checks"]["compiled programs"] <= run["checks"]["programs"]
    assert 50 < first["device_independent_rules_fired"] < first["device_independent_rules"]
    lab.fuzz(*flags, "--seed=2")
    second = lab.json("coverage", "uop/symbolic")
    assert second["branches_reached"] > first["branches_reached"]
    assert second["curve"][-1][1] == second["branches_reached"] + second["rules_fired"]
    (file,) = second["files"]
    assert file["never_fired"] and file["never_fired"][:3] in lab.call("coverage", "uop/symbolic").stdout
    assert "no file" in lab.error("coverage", "nowhere")
    assert b"uop/symbolic.py" in urllib.request.urlopen(lab.dashboard() + "coverage").read()


def test_a_point_keeps_the_time_of_its_first_reaching_and_old_revisions_are_forgotten(tmp_path):
    db = Database(tmp_path, create=False)
    assert add_points(db, "old", ["a:1:0", "b:1:0", "c:1:0"], ["a:1:0"]) == 1
    (first,) = [point for point in points_of(db, "old") if point.reached]
    assert add_points(db, "old", ["a:1:0"], ["a:1:0", "b:1:0"]) == 1
    assert first in points_of(db, "old") and [each.file for each in points_of(db, "old") if not each.reached] == ["c"]
    for revision in range(REVISIONS_KEPT):
        assert points_of(db, "old") and add_points(db, f"new {revision}", [], ["a:1:0"]) == 1
    assert not points_of(db, "old")


def test_a_run_with_a_setting_keeps_the_passing_programs_that_reach_its_readers():
    focus = Focus(readers_of(["WINO"], package_folder("tinygrad")))
    file, (first, last) = next((file, spans[0]) for file, spans in focus.lines.items() if spans)
    short, long = (X, check("x")), (X, step("y", "neg", "$x"), check("y"))
    turns = [(first - 1, short), (first, long), (first, short), (last, None)]
    assert [focus.note([f"{file}:{line}:0"], each, Depth.GRAPHS) for line, each in turns] == [False, True, False, True]
    assert focus.parents == [(long, Depth.GRAPHS), (short, Depth.GRAPHS)] and focus.finds == focus.parents[:1]


@pytest.mark.parametrize("devices", [1, 4])
def test_every_source_gives_programs_that_are_valid_and_differ(devices):
    parents = [Parent(generate(3, number)[0], Depth.GRAPHS) for number in range(40)]
    supply = Supply(1, devices, False, DEPTHS, focus=Focus(parents=parents))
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
