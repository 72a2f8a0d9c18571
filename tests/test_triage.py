"""Each file in triage_cases is a case: what to expect on top, the log below. All are made up."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hcqfuzz.execution.outcome import Outcome
from hcqfuzz.investigate import excerpt
from hcqfuzz.triage.culprit import from_stack
from hcqfuzz.triage.passages import passages
from hcqfuzz.triage.rules import Evidence, triage
from hcqfuzz.triage.verdict import VERDICTS

CASES = Path(__file__).with_name("triage_cases")
NAMES = sorted(path.stem for path in CASES.glob("*.txt"))


def read(name, change=lambda log: log):
    top, _, rest = (CASES / f"{name}.txt").read_bytes().decode().partition("\n\n")
    facts = dict(line.split(": ", 1) for line in top.split("\n"))
    stderr, *sections = re.split(r"(?m)^--- (stdout|stacks|kernel log)\n", rest)
    cards = dict(card.split("=") for card in facts.get("cards", "").split())
    outcome = Outcome(
        ending=facts.get("ending", "exit"),
        status=int(facts["exit code"]) if "exit code" in facts else None,
        target=facts.get("target", ""),
        cards={card: addresses.split(",") for card, addresses in cards.items()} or None,
        pids=[int(facts["pids"])] if "pids" in facts else None,
        stderr=change(stderr),
        **{title.replace(" ", "_"): text for title, text in zip(sections[::2], sections[1::2], strict=True)},
    )
    return facts, outcome


def load(name, change=lambda log: log):
    facts, outcome = read(name, change)
    return facts, triage(outcome)


@pytest.mark.parametrize("name", NAMES)
def test_a_case_gets_its_verdict_title_and_device(name):
    facts, found = load(name)
    assert (found.verdict, found.title, found.device) == (facts["verdict"], facts["title"], facts.get("device"))


@pytest.mark.parametrize(
    ("name", "file", "line", "absent"),
    [
        ("exception-then-noise-at-exit", "stderr.log", "Error", "Set changed size"),
        ("cuda-700-repeated-by-finalisers", "stderr.log", "CUDA Error 700", "Exception ignored"),
        ("failed-to-render-in-a-worker", "stderr.log", "failed to render", "pool.py"),
        ("segfault-in-a-worker-leaves-the-pool-waiting", "stderr.log", "Segmentation fault", "threading.py"),
        ("stuck-in-a-worker-beside-idle-ones", "stacks.txt", "in linearize", "synchronize.py"),
        ("am-protection-fault-on-stdout", "stdout.log", "PROTECTION_FAULT_STATUS", "Traceback"),
        ("xid-79-outranks-what-the-process-saw", "kernel.log", "79", "Traceback"),
    ],
)
def test_the_evidence_is_what_the_verdict_rests_on(name, file, line, absent):
    found = passages(Evidence(read(name)[1]))[0]
    assert found.file == file and line in dict(found.lines)[found.at] and absent not in found.text


def test_the_evidence_of_a_compile_error_has_the_compilers_words():
    assert ": error: " in passages(Evidence(read("clang-error-before-the-traceback")[1]))[0].text


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("error-in-a-rewrite-rule-without-a-name", ("uop/symbolic.py", 40, "<lambda>", "a kernel's lowering")),
        ("failed-to-render-in-a-worker", ("renderer/llvmir.py", 57, "_render_kernel", "the renderer")),
        # Each of these stacks shows where a fault was noticed, and not where it was made.
        ("clang-error-before-the-traceback", None),
        ("verification-failed", None),
        ("segfault-in-a-kernel", None),
        ("endless-rewrite", None),
        ("amd-mmu-fault", None),
        ("our-own-fault", None),
    ],
)
def test_a_culprit_is_named_only_where_the_stack_shows_it(name, expected):
    found = from_stack(Evidence(read(name)[1]))
    assert (found and (found.file, found.line, found.name, found.stage)) == expected


def test_cases_share_a_signature_exactly_when_they_say_so():
    loaded = {name: load(name) for name in NAMES}
    groups = {name: facts.get("same as", name) for name, (facts, _) in loaded.items()}
    for name, (_, found) in loaded.items():
        alike = {other for other in NAMES if loaded[other][1].signature == found.signature}
        assert alike == {other for other in NAMES if groups[other] == groups[name]}


@given(
    st.sampled_from(NAMES),
    st.sampled_from(["", "2026-01-02T03:04:05.678Z ", "[03:04:05] ", "tests\tRun\t2026-01-02T03:04:05Z ", "[rank2]: "]),
    st.sampled_from(["\n", "\r\n", "\n\n", "\x1b[0m\n"]),
    st.integers(1, 9999),
)
def test_a_signature_does_not_depend_on_how_the_log_was_saved(name, prefix, line_end, line_number):
    def resave(log):
        log = re.sub(r'", line \d+', f'", line {line_number}', log).replace("/home/lab/", "/srv/ci/build/")
        return "".join(prefix + line + line_end for line in re.split("\r?\n", log))

    assert load(name, resave)[1].signature == load(name)[1].signature


@given(st.data(), st.sampled_from([None, 0, 1, -9, 139, 10**9]), st.sampled_from(["exit", "stall", "memory"]))
def test_any_jumble_of_lines_gets_a_verdict(data, status, ending):
    lines = sorted({line for name in NAMES for line in (CASES / f"{name}.txt").read_text().split("\n")})
    log = "\n".join(data.draw(st.lists(st.sampled_from(lines) | st.text(max_size=30), max_size=30)))
    found = triage(outcome := Outcome(ending=ending, status=status, stderr=log, kernel_log=log, stacks=log))
    assert all(each.at > 0 and len(each.lines) < 100 for each in passages(Evidence(outcome)))
    assert found.is_bug or not from_stack(Evidence(outcome))
    assert found.verdict in VERDICTS and found.title and "\n" not in found.title


def test_a_failure_in_the_middle_of_a_large_log_is_kept_and_little_else(tmp_path):
    failure = (CASES / "cuda-700.txt").read_bytes().partition(b"\n\n")[2]
    before = b"x" * (40 * excerpt.BLOCK_BYTES - 100) + b"\n"  # one long line, so that the failure straddles two blocks
    (log := tmp_path / "log").write_bytes(before + failure + b"step 1 \xff\n" * 2_000_000)
    text = excerpt.read_excerpt(log)
    assert len(text) < 8 * excerpt.BLOCK_BYTES
    assert triage(Outcome(stderr=text)).signature == "device-fault: CUDA error 700"


def test_the_command_reads_a_log_with_its_kernel_log(lab):
    lab.write("log", "\ufeffstep 1\r\n")
    lab.write("dmesg", "[Tue Nov  3 09:14:02 2026] NVRM: Xid (PCI:0000:41:00): 48, pid=1, DBE\n")
    found = lab.json("triage", "log", "--exit-code=1", "--kernel-log=dmesg")
    assert (found["verdict"], found["device"]) == ("device-fault", "0000:41:00.0")
    (lab.folder / "wide").write_text("RuntimeError: x", encoding="utf-16")
    assert "UTF-16" in lab.error("triage", "wide")
    assert "absent" in lab.error("triage", "absent")
