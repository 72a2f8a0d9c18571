"""The merge gate, on real tinygrads with faults of the tests' own."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from conftest import git, pins
from hcqfuzz.execution.toolchain import package_folder
from hcqfuzz.gate.change import change_between

BEFORE = """
LIMIT = 1
def helper(x):
  return x + 1
def caller(x):
  return helper(x) if FANCY else x
def other(x):
  x += 1
  return x
rules = [
  (UPat(Ops.ADD), lambda x: x),
  (UPat(Ops.MUL), other),
]
"""
PIECES = ["--spec=BertPieces", "--seed=1", "--jobs=1"]


def tree(folder, old="", new="", file="mixin/elementwise.py"):
    shutil.copytree(package_folder("tinygrad"), folder / "tinygrad", dirs_exist_ok=True)
    text = (path := folder / "tinygrad" / file).read_text()
    assert old in text
    path.write_text(text.replace(old, new) if old else text + new)
    return folder


def change_of(folder, old, new):
    for name, text in (("base", BEFORE), ("head", BEFORE.replace(old, new))):
        (folder / name / "tinygrad").mkdir(parents=True)
        (folder / name / "tinygrad/a.py").write_text(text)
    return change_between(folder / "base", folder / "head")


@pytest.mark.parametrize(
    ("old", "new", "lines", "spans", "functions"),
    [
        ("x + 1", "x + 2", [4], [(3, 4)], {"helper", "caller"}),
        ("  x += 1\n", "", [], [(7, 8)], {"other"}),
        ("lambda x: x)", "lambda x: -x)", [11], [(11, 11)], set()),
        ("LIMIT = 1", "LIMIT = 2", [], [], set()),
    ],
)
def test_a_change_is_its_lines_and_the_functions_or_rules_that_hold_them(tmp_path, old, new, lines, spans, functions):
    change = change_of(tmp_path, old, new)
    assert (change.lines, change.spans, change.functions - {""}) == ({"a.py": lines}, {"a.py": spans}, functions)
    assert ("FANCY" in change.settings) == ("caller" in functions)


@pytest.mark.slow
def test_a_fault_that_the_head_adds_fails_the_gate_with_its_script(lab):
    base, head = (
        tree(lab.folder / "base"),
        tree(lab.folder / "head", "(self > 0).where(self, 0)", "(self > 1).where(self, 0)"),
    )
    found = lab.json("compare", base, head, *PIECES, "--fail-fast", "--for=3m", "--junit=out.xml", status=1)
    first = found["regressions"][0]
    assert first["verdict"] == "wrong-result" and first["trigger"] == {} and "import" in first["script"]
    assert found["changed_lines"] == 1 and not found["never_run"]
    assert ElementTree.parse(lab.folder / "out.xml").find(".//failure").text == first["script"].rstrip("\n")
    assert lab.json("report", first["id"], "--dir", found["dir"])["script"] == first["script"]
    assert lab.json("bugs") == []


@pytest.mark.slow
def test_a_rename_passes_although_the_base_has_bugs_and_what_never_ran_is_listed(lab):
    never = "\ndef never_called():\n  return 1\n"
    base, head = tree(lab.folder / "base"), tree(lab.folder / "head", new=never, file="uop/spec.py")
    for file in head.rglob("*.py"):
        file.write_text(file.read_text().replace("type_verify", "check_types"))
    text = lab.call("compare", base, head, *PIECES, "--for=25s", "--markdown", *pins("PROGRAMS=100")).stdout
    last = len((head / "tinygrad/uop/spec.py").read_text().splitlines())
    assert text.startswith("## The change adds no failure") and f" {last - 1}-{last} `" in text


def test_revisions_come_from_git_and_no_time_to_check_is_no_pass(lab):
    repository = tree(lab.folder / "repo")
    for words in (["init", "-qb", "master"], ["add", "."], ["commit", "-qm", "first"]):
        git(lab, *words)
    assert "as it was" in lab.call("compare", "--tinygrad", repository).stdout
    git(lab, "checkout", "-qb", "topic")
    tree(repository, new="\n# a remark\n")
    assert "modified" in lab.json("compare", "--tinygrad", repository, *PIECES, "--for=1s", status=2)["head"]
    git(lab, "commit", "-qam", "second")
    found = lab.json("compare", "topic", "--tinygrad", repository, *PIECES, "--for=1s", status=2)
    assert found["base"] != found["head"] and found["doubts"] == ["no case was checked in that time"]
    assert "has no commit 'nowhere'" in lab.error("compare", "nowhere", "--tinygrad", repository)
    assert "does not hold a tinygrad" in lab.error("compare", "a", "b")


def test_a_lab_that_is_called_compare_is_not_replaced(lab):
    (run,) = lab.fuzz(lab.spec("pass"), "--dir=labs/compare")
    assert "not the store of an earlier compare" in lab.error("compare", "--dir=labs")
    assert lab.json("show", run["id"], "--dir=labs/compare")["verdict"] == "pass"


@pytest.mark.slow
def test_a_whole_run_that_is_cut_off_leaves_the_answer_open(lab):
    base, head = tree(lab.folder / "base"), tree(lab.folder / "head", new="\n# a remark\n")
    found = lab.json("compare", base, head, lab.spec("time.sleep(600)"), "--for=2s", status=2)
    assert "no run of Mine came to its end in that time" in found["doubts"]


@pytest.mark.slow
def test_a_known_bug_that_the_head_mends_is_listed_as_fixed(lab):
    base, head = (
        tree(lab.folder / "base", "(self > 0).where(self, 0)", "(self > 1).where(self, 0)"),
        tree(lab.folder / "head"),
    )
    lab.json("compare", head, base, *PIECES, "--fail-fast", "--for=3m", "--dir=first", status=1)
    found = json.loads(
        lab.call(
            "compare", base, head, *PIECES, "--for=12s", "--dir=first/compare", "--json", *pins("PROGRAMS=30")
        ).stdout
    )
    assert found["fixed"] and not found["regressions"]
