"""The examples in the docs work."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_example_specs_pass_on_the_example_device(lab):
    lab.write("examples.py", "\n".join(blocks("specs.md", "python")))
    runs = lab.fuzz("--specs=examples.py", "--device=ACME", "--plain", "--set=PARALLEL=0", runs=2)
    assert {(run["spec"], run["verdict"]) for run in runs} == {("Matmul", "pass"), ("Allocate", "pass")}


def test_the_example_config_is_understood(lab):
    lab.write("hcqfuzz.toml", blocks("lab.md", "toml")[0])
    plan = lab.json("plan", "--spec=TrainBert", "--seed=1", "--plain")
    assert (plan["backend"], plan["cards"], plan["changed"]) == ("CUDA", 2, {"PARALLEL": "4"})


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "runs/README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
