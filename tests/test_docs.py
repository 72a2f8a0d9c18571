"""The examples in the docs work. Those in `sh` blocks are run; those that need cards or hours are parsed."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from hcqfuzz.cli.main import parse
from hcqfuzz.cli.options import OPTIONS, flag, resolve_options
from history import run_script

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "runs/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_example_specs_pass_on_the_example_device(lab):
    lab.write("examples.py", "\n".join(blocks("specs.md", "python") + blocks("devices.md", "python")))
    runs = lab.fuzz("--specs=examples.py", "--device=ACME", "--plain", "--set=PARALLEL=0", runs=3)
    assert {run["spec"]: run["cases"] for run in runs if run["verdict"] == "pass"} == {
        "Matmul": 1,
        "Allocate": 1,
        "Squares": 5,
    }


def test_the_example_config_is_understood(lab):
    lab.write("hcqfuzz.toml", blocks("lab.md", "toml")[0])
    plan = lab.json("plan", "--spec=TrainBert", "--seed=1", "--plain", "--scale=lab")
    assert (plan["backend"], plan["cards"], plan["changed"]) == ("CUDA", 2, {"PARALLEL": "4"})


@pytest.mark.slow
def test_the_shell_examples_succeed(lab):
    lab.write("acme.py", blocks("devices.md", "python")[0])
    env = lab.env | {"PATH": f"{Path(sys.executable).parent}:{lab.env['PATH']}"}
    for page in sorted(PAGES, key=lambda page: page.name != "commands.md"):  # which fills the store
        for script in blocks(page, "sh"):
            done = subprocess.run(["sh", "-ec", script], cwd=lab.folder, env=env, capture_output=True, text=True)
            assert done.returncode == 0, script + done.stdout + done.stderr
    assert "FUSE_OPTIM=1" in (lab.folder / "b1.md").read_text()


def test_every_other_command_line_is_understood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        line for page in PAGES for line in re.findall(r"(?m)^    (?:\w+=.*\) )?hcqfuzz ([^#>\n]+)", page.read_text())
    ]
    for line in lines:
        resolve_options(parse(shlex.split(line)))
    assert len(lines) > 15


def test_every_option_is_in_the_docs():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in OPTIONS if flag(name) not in text and f"`{name}`" not in text] == []


SCRIPTS = dict(re.findall(r"(?m)^## `(.+)`\n\n((?:    .*\n)+)", (ROOT / "docs/findings-scripts.md").read_text()))
FINDINGS = re.findall(r"(?m)^\| `([\w-]+)` \| `(.+?)`.*? \| `(.+?)` \|", (ROOT / "docs/findings.md").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(("verdict", "symptom", "trigger"), [row for row in FINDINGS if row[2] in SCRIPTS])
def test_a_findings_script_shows_it(verdict, symptom, trigger):
    done = run_script(dedent(SCRIPTS[trigger]), "")
    signs = {"wrong-result": "Not equal to tolerance", "non-finite": "Not equal to tolerance", "hang": "Timeout"}
    assert done.returncode and ("SIGSEGV" in symptom or signs.get(verdict, symptom.split()[0]) in done.stderr)


def test_the_readmes_bug_is_real():
    (script,) = blocks("../README.md", "python")
    assert "AssertionError" in run_script(script).stderr


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / (target or page.name)
            assert file.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", file.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], anchor
