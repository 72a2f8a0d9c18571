import json
import math
import signal
import subprocess
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conftest import commit, git, pins, wait_until
from hcqfuzz.investigate.odds import miss_chance, runs_needed
from hcqfuzz.investigate.reduction import needed_items
from hcqfuzz.outputs.report import block
from hcqfuzz.probe.shrink import shrink
from test_report import reports_a_case

HARMLESS = " ".join(f"{name}=1" for name in "CDEFGHIJKL")
# Two causes behind one symptom, and a second symptom of the first cause.
FAULTS = """
    import json
    env = os.environ.get
    if env("LOUD") and env("A"):
        raise ValueError("loud")
    if env("A") or (env("B") == "2" and env("Z")):
        event = {"event": "failure", "verdict": "wrong-result", "title": "loss"}
        print(json.dumps(event), file=open(env("HCQFUZZ_EVENTS"), "w"))
        sys.exit(1)
"""
# Fails on 3 of every 10 runs.
FLAKY = "open('count', 'a').write('x'); flaky = os.path.getsize('count') % 10 in (1, 4, 8)\n"


@given(
    st.integers(0, 40).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n), max_size=3))),
    st.integers(1, 4),
)
def test_reduction_finds_exactly_the_needed_items_in_few_tries(case, width):
    (last, needed), tried = case, set()

    def fail(subsets):
        tried.update(map(tuple, subsets))
        return [needed <= set(subset) for subset in subsets]

    assert needed_items(range(last + 1), fail, width) == sorted(needed)
    assert len(tried) <= (len(needed) or 1) * (2 + width * math.ceil(math.log(last + 2, width + 1)))


@given(st.sets(st.frozensets(st.integers(0, 5))))
def test_reduction_of_any_failure_still_fails_and_needs_every_item(failing):
    failing = failing | {frozenset(range(6))}
    found = frozenset(needed_items(range(6), lambda subsets: [frozenset(s) in failing for s in subsets]))
    assert found in failing and not any(found - {item} in failing for item in found)


@given(st.lists(st.sampled_from(["UPCAST", "THREAD"]), max_size=3), st.lists(st.just("UNROLL"), max_size=2))
def test_shrinking_follows_an_axis_that_other_optimisations_moved(before, after):
    opts = [[name, 0, 2] for name in before] + [["PADTO", 1 + before.count("THREAD"), 8]] + [[n, 0, 2] for n in after]

    def fails(some):
        return any(opt == ["PADTO", 1 + sum(o[0] == "THREAD" for o in some[:n]), 8] for n, opt in enumerate(some))

    assert shrink(opts, fails) == [["PADTO", 1, 8]]


def test_a_flakier_or_less_known_failure_takes_more_clean_runs():
    assert miss_chance(300_000, 1_000_000, 5) == pytest.approx(0.7**5, rel=1e-3)
    assert runs_needed(30, 30, 0.02) < runs_needed(3, 3, 0.02) < runs_needed(3, 10, 0.02)


def test_two_causes_behind_one_symptom_become_two_bugs_and_one_cause_stays_one(lab):
    flag = lab.spec(FAULTS)
    for settings in (
        f"A=1 {HARMLESS}",
        f"B=2 Z=1 {HARMLESS} M=1",
        "A=1 " + HARMLESS.replace("1", "2") + " M=2",
        "A=1 LOUD=1 C=1",
    ):
        lab.fuzz(flag, *pins(settings))
    assert lab.json("minimize", "b1")["trigger"] == {"A": "1"}
    lab.fuzz(flag, *pins("B=2 Z=1 Q=1"))
    bugs = {json.dumps(bug["trigger"]): bug["count"] for bug in lab.json("bugs") if bug["verdict"] == "wrong-result"}
    assert bugs == {'{"A": "1"}': 2, '{"B": "2", "Z": "1"}': 2}
    assert lab.json("minimize", "b2")["bug"] == "b1"  # it goes away when A is taken away
    assert lab.json("reproduce", "b1", status=1)["env"] == {"A": "1", "DEV": "CPU"}


def test_one_trigger_with_two_symptoms_is_shown_as_related(lab):
    for name, error in (("One", "KeyError"), ("Two", "ValueError")):
        lab.fuzz(lab.spec(f"if os.environ.get('A'): raise {error}", name), "--set=A=1")
        lab.call("minimize", "b1" if name == "One" else "b2")
    assert lab.json("show", "b1")["related"] == ["b2"]


def test_sizes_are_lowered_so_that_one_fault_under_many_plans_is_one_bug(lab):
    lab.write("job.py", "import os\nif int(os.environ['GPUS']) > 1: os.abort()")
    source = """
        from hcqfuzz import *
        class Sized(KnobSpec):
            knobs = [Knob("GPUS", 1, [2, 3, 4], weight=99), Knob("STEPS", 8), *(Knob(n, 0, [1, 2]) for n in "ABC")]
            smallest = [{"GPUS": 1}, {"STEPS": 1}]
            cmd, timeout = "python3 job.py", 60
    """
    lab.write("sized.py", source)
    runs = lab.fuzz("--specs=sized.py", "--seed=1", "--random-share=1", runs=20)
    assert lab.json("minimize", "b1", "--jobs=1")["runs"] <= 30  # once for each size, not for each run
    (bug,) = lab.json("bugs")
    assert bug["trigger"] == {"GPUS": "2"} and bug["count"] == sum(run["env"]["GPUS"] != "1" for run in runs) > 15
    assert lab.json("show", bug["example"])["env"]["STEPS"] == "1"


@pytest.mark.slow
def test_a_flaky_failure_gets_its_hit_rate_and_its_exact_trigger(lab):
    lab.fuzz(lab.spec(FLAKY + "sys.exit(flaky and 'F' in os.environ)"), *pins(HARMLESS))
    found = lab.json("minimize", "b1", "--jobs=1")
    assert (found["trigger"], found["hits"], found["tries"]) == ({"F": "1"}, 3, 10)


def test_minimising_resumes_after_a_stop(lab):
    script = """
        open("count", "a").write("x")
        time.sleep(600 * (os.path.getsize("count") == 6))
        sys.exit("F" in os.environ)
    """
    lab.fuzz(lab.spec(script), *pins(HARMLESS))
    first = lab.start("minimize", "b1", "--jobs=1")
    wait_until(lambda: (lab.folder / "count").stat().st_size == 6)
    first.send_signal(signal.SIGINT)
    assert first.wait(60) == 130
    found = lab.json("minimize", "b1", "--jobs=1")
    assert found["trigger"] == {"F": "1"} and found["hits"] == 3 and found["runs"] <= 5


@pytest.mark.slow
def test_the_daemon_minimises_by_itself_within_its_share(lab):
    lab.lines("run", lab.spec("sys.exit('F' in os.environ)"), *pins(HARMLESS), "--runs=80", "--jobs=1")
    assert lab.json("bugs")[0]["trigger"] == {"F": "1"}
    early = [lab.json("show", f"r{number}")["purpose"] for number in range(1, 9)]
    assert 1 <= early.count("minimize") <= 4


@pytest.mark.parametrize(("flaky", "fix"), list(product([False, True], repeat=2))[:3])
def test_bisect_names_the_commit_past_broken_ones(lab, flaky, fix):
    broken = {16, 31, 32, 39, 48}
    commits = [commit(lab, f"BAD = {(n >= 41) != fix}  # {n}\n" + "1 / 0" * (n in broken)) for n in range(64)]
    good, bad = (commits[-1], commits[0]) if fix else (commits[0], commits[-1])
    git(lab, "checkout", "-q", bad)
    script = (FLAKY if flaky else "flaky = True\n") + "import tinygrad\nsys.exit(tinygrad.BAD and flaky)"
    lab.fuzz(lab.spec(script), "--tinygrad=repo")
    before = {path: path.stat().st_mtime_ns for path in (lab.folder / "repo").rglob("*")}
    found = lab.json("bisect", "b1", "--tinygrad=repo", "--good", good, "--bad", bad, "--jobs=1")
    assert (found["commit"], found["fixed"]) == (commits[41], fix) and 0.99 <= found["confidence"] < 1
    assert found["skipped"] and set(found["skipped"]) <= {commits[n] for n in broken}
    assert before == {path: path.stat().st_mtime_ns for path in (lab.folder / "repo").rglob("*")}
    assert len(lab.json("bugs")) == 1


def test_bisect_uses_the_script_and_lists_the_candidates_that_it_cannot_tell_apart(lab):
    sources = [
        "def two(): return 2",
        "def two(): return 2 ",
        "too = 3",
        "def two(): return {}[0]",
        "def two(): return 3",
    ]
    commits = [commit(lab, source + "\nNEW = 1" * (n == 4)) for n, source in enumerate(sources)]
    command = "from tinygrad import NEW\n" + reports_a_case("from tinygrad import two\nassert two() == 2")
    lab.fuzz(lab.spec(command), "--tinygrad=repo")
    found = lab.json("bisect", "b1", "--tinygrad=repo", "--good", commits[0], "--bad", commits[4], "--jobs=1")
    assert found["with_script"] and found["candidates"] == commits[2:] == [each["commit"] for each in found["commits"]]
    reasons = [each["skipped"] for each in found["commits"]]
    assert "ImportError" in reasons[0] and "KeyError" in reasons[1] and reasons[2] is None
    shown = lab.call("show", "b1").stdout
    assert "bisected   came with one of 3 commits, which" in shown
    assert f"{commits[3][:12]} a change [skipped: crash: KeyError in two" in shown


@pytest.mark.slow
def test_bisect_takes_the_whole_run_where_the_script_does_not_fit_the_good_commit(lab):
    commits = [commit(lab, source) for source in ("BAD = 0", "BAD = 1", "BAD = NEW = 1")]
    command = "import tinygrad\nif not tinygrad.BAD: failure = {'verdict': 'pass'}"
    lab.fuzz(lab.spec(reports_a_case("from tinygrad import NEW\nassert not NEW", command)), "--tinygrad=repo")
    found = lab.json("bisect", "b1", "--tinygrad=repo", "--good", commits[0], "--bad", commits[2], "--jobs=1")
    assert (found["commit"], found["with_script"]) == (commits[1], False)


def test_bisect_checks_both_ends(lab):
    commits = [commit(lab, f"BAD = {n >= 2}  # {n}") for n in range(4)]
    lab.fuzz(lab.spec("import tinygrad\nsys.exit(tinygrad.BAD)"), "--tinygrad=repo")
    for good, bad, cause in [(0, 1, "did not show"), (2, 3, "shows the bug too"), (3, 3, "different commits")]:
        assert cause in lab.error("bisect", "b1", "--tinygrad=repo", "--good", commits[good], "--bad", commits[bad])


def test_a_bug_is_fixed_regresses_and_is_ignored(lab):
    def state():
        return lab.json("bugs")[0]["state"]

    flags = [lab.spec("import tinygrad\nsys.exit(tinygrad.BAD)"), "--tinygrad=repo"]
    commit(lab, "BAD = 1")
    lab.fuzz(*flags)
    assert lab.json("verify")[0]["state"] == "open"
    commit(lab, "BAD = 1 / 0")
    assert lab.json("verify", "b1")[0]["state"] == "open"  # it fails another way, which proves nothing
    commit(lab, "BAD = False")
    assert [bug["verify"]["passes"] >= 4 and bug["state"] for bug in lab.json("verify")] == ["fixed"] * 2
    commit(lab, "BAD = True")
    lab.fuzz(*flags, "--fail-on=new", status=1)
    assert state() == "regressed"
    lab.call("ignore", "b1", "--reason=known")
    lab.fuzz(*flags, "--fail-on=any")
    assert (state(), lab.json("show", "b1")["reason"]) == ("ignored", "known")


@pytest.mark.parametrize("remote", [False, True])
def test_following_a_branch_fuzzes_its_newest_commit(lab, remote):
    commit(lab, "BAD = False")
    subprocess.run(["git", "clone", "-q", "repo", "clone"], cwd=lab.folder, check=True)
    newest = commit(lab, "BAD = True")
    lab.write("repo/tinygrad/__init__.py", "work in progress")
    follow = ["--tinygrad=clone", "--follow=origin/main"] if remote else ["--tinygrad=repo", "--follow=main"]
    (run,) = lab.fuzz(lab.spec("import tinygrad\nsys.exit(tinygrad.BAD)"), *follow)
    assert run["title"] == "Mine exited with 1" and lab.json("show", "r1")["toolchain"]["commit"] == newest


def test_the_daemon_verifies_open_bugs_when_the_branch_moves(lab):
    commit(lab, "BAD = True")
    flags = [lab.spec("import tinygrad\nsys.exit(tinygrad.BAD)"), "--tinygrad=repo", "--follow=main", "--jobs=1"]
    lab.start("run", *flags, stdout=subprocess.DEVNULL)
    wait_until(lambda: lab.json("bugs"))
    commit(lab, "BAD = False")
    wait_until(lambda: lab.json("bugs")[0]["state"] == "fixed")
    lab.call("reproduce", "r1", status=1)


def test_a_report_keeps_logs_in_their_block_and_secrets_out(lab):
    script = "print('```\\n# injected', os.environ['API_TOKEN']); sys.exit('`x` @everyone')"
    lab.fuzz(lab.spec(script), "--set=API_TOKEN=open-sesame", "--set=ODD=$(touch oops)")
    report = lab.json("report", "b1")
    assert "sesame" not in json.dumps(report) and "\n````text\n" in report["markdown"]
    assert report["markdown"].startswith("# `` crash: Mine exited with 1: `x` @everyone ``\n")
    subprocess.run(report["command"], shell=True, cwd=lab.folder, capture_output=True)
    assert not (lab.folder / "oops").exists()


@given(st.text("`\n\r x"))
def test_no_text_closes_its_code_block(text):
    opening, *inside, closing = block(text, "").splitlines()
    assert opening == closing and not any(closing in line for line in inside)


def test_sizes_that_a_spec_without_knobs_draws_end_as_one_bug_with_no_false_alarm(lab):
    flag = lab.spec("if int(os.environ['SIZE']) > 100: os.abort()")
    for size in (500, 7000, 912):
        lab.fuzz(flag, f"--set=SIZE={size}")
    lab.call("minimize", "b1")
    (bug,) = lab.json("bugs")  # taking SIZE away gives a KeyError, which is our doing
    assert bug["count"] == 3 and list(bug["trigger"]) == ["SIZE"]
    lab.write("Mine-script.py", "")
    assert lab.json("verify")[0]["state"] == "fixed"
    lab.fuzz(lab.spec("if int(os.environ['SIZE']) > 100: os.abort()"), "--set=SIZE=333")
    lab.call("minimize", lab.json("bugs")[0]["id"])
    assert [bug["state"] for bug in lab.json("bugs")] == ["regressed"]


def test_a_checkout_that_disappears_is_not_replaced_by_the_installed_tinygrad(lab):
    commit(lab, "")
    with (output := lab.folder / "output").open("w") as file:
        lab.start(
            "run",
            lab.spec("import tinygrad; sys.exit(not hasattr(tinygrad, 'Tensor'))"),
            "--tinygrad=repo",
            stdout=file,
        )
    wait_until(lambda: "crash" in output.read_text())
    (lab.folder / "repo/tinygrad/.#lock.py").symlink_to("nowhere")
    (lab.folder / "repo").rename(lab.folder / "moved")
    wait_until(lambda: "no longer holds" in output.read_text())
    assert "pass" not in lab.json("status")["verdicts"] and lab.json("bugs")[0]["state"] == "open"
