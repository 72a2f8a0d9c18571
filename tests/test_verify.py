"""A bug is fixed only on the tree that is fuzzed, beside a control, and with its checks in place."""

import subprocess
from math import comb

import pytest

from conftest import commit, git, pins, wait_until
from hcqfuzz.investigate import verify
from hcqfuzz.investigate.odds import runs_needed
from planted import KERNEL_FAULTS, plant

BAD = "import tinygrad\nsys.exit(tinygrad.BAD)"
PRODUCTS = """
    import numpy as np
    from tinygrad import Tensor
    for rows in (5, 10, 15, 20):
        assert ((Tensor(np.ones((rows, 4), np.float32)) @ Tensor(np.ones((4, 25), np.float32))).numpy() == 4).all()
"""


@pytest.mark.parametrize("rate", [0.05, 0.1, 0.2, 0.3, 0.5, 0.8])
def test_a_bug_that_comes_and_goes_is_seldom_called_fixed(rate):
    hits, most = verify.CONTROL_HITS, verify.MOST_CONTROL_RUNS
    # Every way in which the control can end, with its chance.
    ends = [(hits, n, comb(n - 1, hits - 1)) for n in range(hits, most + 1)]
    ends += [(few, most, comb(most, few)) for few in range(hits)]
    chance = 0
    for shown, tries, ways in ends:
        passes = runs_needed(shown, tries, verify.RISK) if shown else verify.PASSES_WITHOUT_CONTROL
        chance += ways * rate**shown * (1 - rate) ** (tries - shown + passes)
    assert chance < (0.02 if rate >= 0.1 else 0.06)


def test_a_pass_on_a_private_tree_leaves_the_bug_open_and_one_on_the_fuzzed_tree_closes_it(lab):
    broken = commit(lab, "import time; time.sleep(0.2); BAD = True")  # so the private tree's failure is the quickest
    assert "main at " + broken[:12] in lab.call("run", lab.spec(BAD), "--tinygrad=repo", "--runs=1").stdout
    git(lab, "worktree", "add", "-qb", "my-fix", "../private")
    lab.write("private/tinygrad/__init__.py", "BAD = False")
    (bug,) = lab.json("verify", "--tinygrad=private", "--jobs=1")
    assert bug["state"] == "open" and bug["verify"]["control"]["hits"] == 5
    facts = [(r["ref"], r["commit"], r["modified"], r["seen"] > 0, r["passed"]) for r in bug["revisions"]]
    assert facts == [("main", broken, False, True, 0), ("my-fix", broken, True, False, 4)]
    assert f"passed 4 x on unknown, my-fix at {broken[:12]}, modified" in lab.call("show", "b1").stdout

    fix = commit(lab, "BAD = False")
    (bug,) = lab.json("verify")
    assert bug["state"] == "fixed" and f"main at {fix[:12]}" in bug["reason"] and "5 of 5" in bug["reason"]
    lab.write("private/tinygrad/__init__.py", "BAD = True  # still")
    lab.call("reproduce", "b1", "--tinygrad=private", status=1)
    bug = lab.json("show", "b1")
    assert bug["state"] == "fixed" and bug["run"]["toolchain"]["ref"] == "main"
    commit(lab, "BAD = True  # again")
    lab.call("reproduce", "b1", status=1)
    assert lab.json("show", "b1")["state"] == "regressed"


def test_the_control_runs_on_a_copy_of_a_folder_that_was_edited_and_gives_the_hit_rate(lab):
    (lab.folder / "tree/tinygrad").mkdir(parents=True)
    lab.write("tree/tinygrad/__init__.py", "BAD = True")
    script = "import tinygrad\nopen('n', 'a').write('x')\nsys.exit(tinygrad.BAD and os.path.getsize('n') % 2 == 1)"
    lab.fuzz(lab.spec(script), "--tinygrad=tree")
    lab.write("tree/tinygrad/__init__.py", "BAD = False")
    (bug,) = lab.json("verify", "--jobs=1")
    assert (bug["state"], bug["verify"]["control"]["passes"]) == ("fixed", 4)
    assert bug["verify"]["passes"] == runs_needed(5, 9, verify.RISK) > 4


def test_a_bug_is_not_fixed_while_its_latest_sighting_fails_or_its_control_passes(lab):
    commit(lab, "NEEDS = 'A'")
    flags = [lab.spec("import tinygrad\nassert not os.path.exists('live') or tinygrad.NEEDS not in os.environ")]
    live = lab.write("live", "")
    lab.fuzz(*flags, "--tinygrad=repo", "--set=A=1")
    lab.call("minimize", "b1")
    commit(lab, "NEEDS = 'B'")
    lab.fuzz(*flags, "--tinygrad=repo", "--set=B=1")
    assert lab.json("verify")[0]["state"] == "open"
    commit(lab, "NEEDS = 'B'  # still")
    assert "its example passes, but" in lab.call("verify").stdout and lab.json("bugs")[0]["state"] == "open"
    live.unlink()
    (bug,) = lab.json("verify")
    assert bug["state"] == "open" and "passes prove nothing" in bug["verify"]["notes"][0]


def test_a_pass_says_what_else_differs(lab):
    script = """
        version = open("version").read()
        event = '{"event": "libraries", "names": ["libLLVM-%s.so"]}' % version
        print(event, file=open(os.environ["HCQFUZZ_EVENTS"], "w"))
        sys.exit(version == "15")
    """
    lab.write("version", "15")
    lab.fuzz(lab.spec(script))
    lab.write("version", "19")
    assert "was libLLVM-15.so and is libLLVM-19.so" in lab.call("reproduce", "b1").stdout
    (bug,) = lab.json("verify")
    assert bug["verify"]["passes"] == 38 and "no control" in bug["reason"] and "libLLVM-19" in bug["reason"]


def test_a_minimisation_stays_on_the_commit_where_it_began(lab):
    first = commit(lab, "NEEDS = 'F'")
    script = """
        import tinygrad
        open("count", "a").write("x" * ("G" not in os.environ))
        if os.path.getsize("count") == 1 and "G" not in os.environ:
            open("repo/tinygrad/__init__.py", "w").write("NEEDS = 'G'")
            os.system("git -C repo -c user.name=t -c user.email=t@example.com commit -qam change; sleep 3")
        sys.exit(tinygrad.NEEDS in os.environ)
    """
    flags = [lab.spec(script), "--tinygrad=repo", "--follow=main", *pins("E=1 F=1 G=1"), "--jobs=1"]
    lab.start("run", *flags, stdout=subprocess.DEVNULL)
    wait_until(lambda: any(bug["minimised"] for bug in lab.json("bugs")))
    wait_until(lambda: len(lab.json("show", "b1")["revisions"]) == 2)
    bug = lab.json("show", "b1")
    assert bug["trigger"] == {"F": "1"} and bug["run"]["toolchain"]["commit"] == first


@pytest.mark.slow
def test_a_kernel_check_that_has_lost_its_hook_proves_nothing_and_says_so(lab):
    tree = plant(KERNEL_FAULTS["rare-upcast"], lab.folder / "tree")
    flags = [lab.spec(PRODUCTS), *pins("PARALLEL=0 KERNEL_VARIANTS=16"), "--tinygrad", tree]
    assert lab.fuzz(*flags)[0]["verdict"] == "wrong-result"
    for file in tree.rglob("*.py"):
        file.write_text(file.read_text().replace("apply_opts", "optimise"))
    (bug,) = lab.json("verify", status=2)
    assert (bug["state"], bug["verify"]["passes"]) == ("open", 0) and "no codegen.apply_opts" in bug["verify"]["notes"][
        -1
    ]
    (run,) = lab.fuzz(*flags)
    assert run["verdict"] == "setup-error" and run["title"].startswith("Mine cannot check variants on this tinygrad")


def test_a_run_without_a_check_that_its_spec_needs_is_no_pass(lab):
    (run,) = lab.fuzz(lab.spec("pass", body="needs = ['sums']"))
    assert (run["verdict"], run["title"]) == ("setup-error", "Mine cannot pass: its check 'sums' did not run")


@pytest.mark.slow
def test_drawn_optimisations_are_replayed_on_a_tinygrad_whose_kernels_have_other_keys(lab):
    tree = plant(KERNEL_FAULTS["rare-upcast"], lab.folder / "tree")
    flags = [lab.spec(PRODUCTS), "--tinygrad", tree, *pins("PARALLEL=0 RANDOM_OPTS=1")]
    run = next(run for seed in range(20) if (run := lab.fuzz(*flags, f"--set=SEED={seed}")[0])["bug"])
    ops = (other := plant(KERNEL_FAULTS["rare-upcast"], lab.folder / "other")) / "tinygrad/uop/ops.py"
    ops.write_text(
        ops.read_text().replace("str((self.op, self.dtype, self.arg))", "str((self.arg, self.op, self.dtype))")
    )
    again = lab.json("reproduce", run["id"], "--tinygrad", other, status=1)
    assert lab.json("show", again["id"])["facts"]["by_shape"] == lab.json("show", run["id"])["facts"]["by_shape"]
    lab.spec(PRODUCTS.replace("25", "26"))
    assert "did not come up" in lab.json("reproduce", run["id"], "--tinygrad", other, status=2)["title"]
