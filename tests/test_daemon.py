import os
import pty
import signal
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing, suppress

import pytest

from conftest import wait_until

SLEEP = "time.sleep(600)"
# Fails if another run is on the same device.
EXCLUSIVE = "os.mkdir('busy'); time.sleep(0.1); os.rmdir('busy')"


def sql(lab, statement):
    with closing(sqlite3.connect(lab.folder / "runs/hcqfuzz.db")) as db, db:
        return db.execute(statement).fetchall()


def test_failures_are_grouped_and_can_be_looked_at_and_repeated(lab):
    flag = lab.spec(
        "raise ValueError(f'bad value {os.getpid()}') if os.environ['HOW'] == 'value' else KeyError(1)",
        env={"HOW": "value"},
    )
    runs = lab.fuzz(flag, "--fail-on=new", runs=3, status=1)
    (bug,) = lab.json("bugs")
    assert (bug["verdict"], bug["state"], bug["count"], bug["devices"]) == ("crash", "open", 3, ["CPU"])
    assert lab.json("show", runs[0]["seed"])["id"] == runs[0]["id"]
    assert "bad value" in lab.call("show", "b1").stdout
    assert len(lab.lines("reproduce", "b1", "--times=2", status=1)) == 2
    assert lab.json("reproduce", runs[1]["seed"], "--set=HOW=key", status=3)["bug"] == "b2"
    lab.fuzz(flag, "--fail-on=new")
    lab.fuzz(flag, "--fail-on=any", status=1)
    assert lab.json("status")["verdicts"] == {"crash": 5}


def test_reproduce_needs_no_store(lab):
    flag = lab.spec("sys.exit(int(os.environ.get('CODE', 0)))")
    lab.call("reproduce", flag, "--spec=Mine", "--seed=4")
    lab.call("reproduce", flag, "--spec=Mine", "--seed=4", "--set=CODE=5", status=1)
    assert not (lab.folder / "runs").exists()


def test_a_seed_that_several_plans_share_lists_them(lab):
    flag = lab.spec("pass")
    first, second = (lab.fuzz(flag, f"--set=A={a}", env={"SEED": "3"})[0] for a in (1, 2))
    assert first["seed"] == second["seed"]
    message = lab.error("reproduce", first["seed"])
    assert "r1" in message and "r2" in message


def test_device_time_is_shared_by_weight(lab):
    flags = [lab.spec("time.sleep(0.1)", "Light"), lab.spec("time.sleep(0.1)", "Heavy", "weight = 3")]
    picks = Counter(run["spec"] for run in lab.fuzz(*flags, "--jobs=1", runs=32))
    assert picks["Heavy"] > 1.5 * picks["Light"] > 0


def test_two_daemons_share_a_folder_but_never_a_device(lab):
    core = f"--device=CPU:{min(os.sched_getaffinity(0))}"
    daemons = [lab.start("run", lab.spec(EXCLUSIVE), core, "--runs=8") for _ in range(2)]
    assert [daemon.wait(120) for daemon in daemons] == [0, 0]
    assert lab.json("status")["verdicts"] == {"pass": 16}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_daemon_cleanly(lab, number):
    daemon = lab.start("run", lab.spec(SLEEP), "--jobs=2")
    wait_until(lambda: len(lab.processes()) == 4)
    assert len(lab.json("status")["running"]) == 2
    daemon.send_signal(number)
    assert daemon.wait(60) == 0 and "2 interrupted" in daemon.stdout.read() and not lab.processes()


@pytest.mark.parametrize(("rebooted", "verdict"), [(False, "interrupted"), (True, "host-lost")])
def test_after_kill_9_no_child_lives_on_and_the_next_start_tidies_up(lab, rebooted, verdict):
    daemon = lab.start("run", lab.spec("signal.signal(signal.SIGINT, signal.SIG_IGN);" + SLEEP), "--jobs=1")
    wait_until(lambda: len(lab.processes()) == 2)
    daemon.kill()
    wait_until(lambda: not lab.processes())
    assert "DIED" in lab.call("status").stdout
    if rebooted:
        sql(lab, "UPDATE daemons SET boot = 'an earlier boot'")
    lab.fuzz(lab.spec("pass"))
    assert lab.json("status")["verdicts"] == {verdict: 1, "pass": 1}


def test_a_bug_keeps_its_first_fastest_and_recent_logs_within_the_budget(lab):
    script = """
        open("count", "a").write("x")
        time.sleep(0 if os.path.getsize("count") == 3 else 0.6)
        sys.exit(print("x" * 500_000) or 1)
    """
    runs = lab.fuzz(lab.spec(script), "--jobs=1", runs=10)
    fastest = min(runs, key=lambda run: run["seconds"])["id"]
    assert set(os.listdir(lab.folder / "runs/logs")) == {"r1", fastest, "r6", "r7", "r8", "r9", "r10"}
    lab.fuzz(lab.spec("pass", "Fine"), "--disk-budget=1.3M")
    assert set(os.listdir(lab.folder / "runs/logs")) == {"r1", fastest}
    assert lab.json("bugs")[0]["count"] == 10
    lab.call("reproduce", "r2", status=1)


def test_a_full_disk_pauses_the_daemon_and_corrupts_nothing(lab):
    (disk := lab.folder / "runs").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=80M", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        output = lab.folder / "output"
        with output.open("w") as file:
            daemon = lab.start("run", lab.spec("print(1)"), stdout=file)
        wait_until(lambda: "pass" in output.read_text())
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(90 << 20))
        wait_until(lambda: "paused" in output.read_text())
        (disk / "filler").unlink()
        wait_until(lambda: "pass" in output.read_text().partition("room again")[2])
        daemon.terminate()
        assert daemon.wait(60) == 0
        assert sql(lab, "PRAGMA integrity_check") == [("ok",)] and lab.json("bugs") == []
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_spec_that_only_gives_set_up_errors_is_backed_off(lab):
    flags = [lab.spec("import no_such_module", "Broken"), lab.spec("time.sleep(0.1)", "Fine")]
    verdicts = Counter(run["verdict"] for run in lab.fuzz(*flags, "--jobs=1", runs=30))
    assert 3 <= verdicts["setup-error"] <= 10
    assert "no_such_module" in lab.call("run", flags[0], "--runs=1000", status=2).stderr


def test_a_checkout_that_changes_under_a_run_does_not_mislabel_it(lab):
    (lab.folder / "checkout/tinygrad").mkdir(parents=True)
    lab.write("checkout/tinygrad/__init__.py", "")
    script = """
        source = "checkout/tinygrad/__init__.py"
        if not os.path.getsize(source):
            open(source, "w").write("x = 1")
        sys.exit(1)
    """
    runs = lab.fuzz(lab.spec(script), "--tinygrad=checkout", "--jobs=1", runs=2)
    assert [run["verdict"] for run in runs] == ["interrupted", "crash"]
    assert len({lab.json("show", run["id"])["toolchain"]["source_hash"] for run in runs}) == 2


def test_stored_runs_can_be_triaged_again_and_bug_ids_stay_valid(lab):
    lab.fuzz(lab.spec("raise ValueError('x')"), runs=9)
    sql(lab, "UPDATE runs SET signature = 'what older rules said'")
    sql(lab, "UPDATE bugs SET signature = 'what older rules said', title = 'unclear'")
    lab.call("ignore", "b1", "--reason=known")
    assert lab.json("triage", "--stored")["changed"] == 9
    (bug,) = lab.json("bugs")
    assert bug["count"] == 9 and "ValueError" in bug["title"] and (bug["id"], bug["state"]) == ("b1", "ignored")
    assert lab.json("status")["verdicts"] == {"crash": 9}


def test_the_live_view_shows_runs_and_keeps_titles_as_text(lab):
    screen, terminal = pty.openpty()
    flag = lab.spec(r"time.sleep(1.5); sys.exit('[bold]hi[/nope] \x1b]0;pwned')")
    lab.start("run", flag, "--runs=1", stdout=terminal, env={"TERM": "xterm", "COLUMNS": "150"})
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while data := os.read(screen, 4096):
            shown += data
    os.close(screen)
    assert b"Ctrl-C stops" in shown and b"[bold]hi[/nope]" in shown and b"hcqfuzz show b1" in shown
    assert b"\x1b]" not in shown


def test_a_spec_that_prints_while_it_plans_costs_no_line_of_json(lab):
    flag = lab.spec("pass", body="def prepare(self, dev, seed): print(__import__('time').sleep(0.03))")
    assert len(lab.fuzz(flag, "--jobs=4", runs=20)) == 20
