"""Brings a store of format 2 to format 3. This is the only place that knows what format 2 meant."""

import json
import re
import sqlite3
from contextlib import closing
from dataclasses import asdict, replace

from ..grouping import Explanation, Grouping, Observation, unexplained
from ..triage.verdict import Kind

CARDS = re.compile(r" @(\S+(?: \S+:\d+)+)$")  # the end of a signature: a host, and the broken cards that gave it
KINDS = {
    "optimisation: ": Kind.OPTIMISATION,
    "slow: pass ": Kind.SLOW_PASS,
    r"hang: no progress in compile \(": Kind.STUCK_COMPILER,
    r"crash: .*(\bSIG[A-Z]+\b| exited with \d+$)": Kind.VAGUE,
    "crash: |compile-error: |slow: ": Kind.NAMED,
}
STATEMENTS = """
    DROP TRIGGER sighting;
    DROP INDEX bugs_by_signature;
    ALTER TABLE choices RENAME TO changed;
    ALTER TABLE bugs ADD key TEXT;
    ALTER TABLE runs ADD symptom TEXT NOT NULL DEFAULT '';
    ALTER TABLE runs ADD kind TEXT NOT NULL DEFAULT 'vague';
    UPDATE runs SET symptom = symptom_of(signature), kind = kind_of(signature) WHERE verdict != 'pass';
    UPDATE runs SET facts = json_set(facts, '$.regressed', json('true')) WHERE bug AND facts LIKE '%"regressed"%';
    UPDATE toolchains SET facts = json_set(replace(facts, '-modified"', '"'), '$.modified', json('true'))
        WHERE json_extract(facts, '$.commit') LIKE '%-modified'
"""


def symptom_of(signature: str) -> str:
    forms = {"non-finite: ": "wrong-result: ", "out-of-memory: memory cap": "hang: no progress"}
    return re.sub(f"^({'|'.join(forms)})", lambda match: forms[match[0]], CARDS.sub("", signature))


def kind_of(signature: str) -> str:
    return next((kind for start, kind in KINDS.items() if re.match(start, CARDS.sub("", signature))), Kind.VAGUE).value


def migrate(db: sqlite3.Connection, schema: str) -> None:
    """The caller has begun a transaction."""
    db.create_function("symptom_of", 1, symptom_of)
    db.create_function("kind_of", 1, kind_of)
    for statement in STATEMENTS.split(";"):
        db.execute(statement)
    with closing(sqlite3.connect(":memory:")) as fresh:
        fresh.executescript(schema)
        present = {row["name"] for row in db.execute("SELECT name FROM sqlite_master")}
        for name, statement in fresh.execute("SELECT name, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY rowid"):
            if name not in present:
                db.execute(statement)
    db.execute(
        "INSERT INTO counters SELECT host, spec, verdict, sum(runs), sum(seconds), 0 FROM tallies GROUP BY 1, 2, 3"
    )
    db.execute("INSERT INTO fixes SELECT id, (SELECT max(id) + 1 FROM runs), NULL FROM bugs WHERE state = 'fixed'")
    db.execute("INSERT INTO seen SELECT bug, toolchain, count(*) FROM runs WHERE bug NOT NULL GROUP BY 1, 2")
    for bug in db.execute("SELECT * FROM bugs WHERE merged_into IS NULL").fetchall():
        explain_bug(db, bug)
    db.execute("ALTER TABLE bugs DROP found_as")
    db.execute("ALTER TABLE bugs DROP base")


def explanation_of(db: sqlite3.Connection, bug: sqlite3.Row) -> Explanation:
    """The platform is left out, so that bugs which were minimised apart stay apart."""
    example = db.execute("SELECT plan, facts FROM runs WHERE id = ?", (bug["example"],)).fetchone()
    plan, facts = map(json.loads, example or ("{}", "{}"))
    sequences = [*(plan.get("replay") or {}).get("choices", {}).values()]
    sequences += [suspect["opts"] for suspect in facts.get("replay", {}).get("suspects", [])]
    symptom, names_cause = symptom_of(bug["signature"]), kind_of(bug["signature"]) != Kind.VAGUE
    return Explanation(
        Observation(bug["example"] or 0, symptom, names_cause, {}, plan.get("experimental", []), bug["base"] or ""),
        trigger=json.loads(bug["cause"] or "null"),
        found_as=json.loads(bug["found_as"] or "null"),
        optimisations=sorted({opt[0] for opts in sequences for opt in opts}),
        command=json.dumps(plan.get("cmd")),
        example=bug["example"],
        broken_cards="".join(CARDS.findall(bug["signature"])),
    )


def explain_bug(db: sqlite3.Connection, bug: sqlite3.Row) -> None:
    """Writes down the explanations from which its runs are grouped as they are."""
    own = explanation_of(db, bug)
    head, cards, found = own.of, own.broken_cards, [own] * bool(bug["cause"])
    for merged in db.execute("SELECT * FROM bugs WHERE merged_into = ? AND cause NOT NULL", (bug["id"],)).fetchall():
        found.append(replace(explanation_of(db, merged), joins=head))
    # Those that were moved here one by one: from a broken card, or traced to a kernel.
    moved = "SELECT id, symptom FROM runs WHERE bug = ? AND (symptom != ? OR ? != '')"
    for run, symptom in db.execute(moved, (bug["id"], head.symptom, cards)).fetchall():
        found.append(Explanation(Observation(run, symptom), joins=None if cards else head, broken_cards=cards))
    rows = [(each.of.run, json.dumps(asdict(each))) for each in found]
    db.executemany("INSERT OR IGNORE INTO explanations VALUES (?, ?)", rows)
    key = Grouping(found).key(found[0]) if bug["cause"] or (cards and found) else unexplained(head.symptom)
    db.execute("UPDATE bugs SET key = ? WHERE id = ?", (key, bug["id"]))
