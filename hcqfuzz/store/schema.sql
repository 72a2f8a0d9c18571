CREATE TABLE daemons (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    command TEXT NOT NULL,
    host TEXT NOT NULL,
    boot TEXT NOT NULL,
    pid INTEGER NOT NULL,
    started REAL NOT NULL,
    seen REAL NOT NULL,
    ended REAL,
    note TEXT NOT NULL DEFAULT '',
    live TEXT NOT NULL DEFAULT '{}' -- JSON: its cards and what its runs were doing when it was last seen
);

CREATE TABLE toolchains (id INTEGER PRIMARY KEY, facts TEXT NOT NULL UNIQUE);

CREATE TABLE bugs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    signature TEXT NOT NULL,
    verdict TEXT NOT NULL,
    title TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'open', -- or fixed, regressed, ignored
    reason TEXT NOT NULL DEFAULT '',    -- for that state
    hits INTEGER NOT NULL DEFAULT 0,    -- in the reruns that confirmed it
    tries INTEGER NOT NULL DEFAULT 0,
    minimised INTEGER NOT NULL DEFAULT 0,
    cause TEXT,                         -- the trigger, as JSON; NULL until minimised, or if it never showed again
    example INTEGER,                    -- the smallest run that shows it
    verified_with TEXT,                 -- hash of the last tinygrad that it was replayed on
    bisected TEXT,                      -- JSON
    blame TEXT,   -- 'software' or 'hardware', once another card has been tried
    suspect TEXT, -- the cards that 'hardware' means
    found_after INTEGER NOT NULL,       -- so many fuzzing runs
    merged_into INTEGER REFERENCES bugs,
    key TEXT                            -- of the group of failures that has this id
);
CREATE INDEX bugs_by_key ON bugs (key);

-- The runs during which a bug counted as fixed.
CREATE TABLE fixes (bug INTEGER REFERENCES bugs, first_run INTEGER NOT NULL, last_run INTEGER);
CREATE TRIGGER fixing AFTER UPDATE OF state ON bugs WHEN (new.state = 'fixed') != (old.state = 'fixed') BEGIN
    UPDATE fixes SET last_run = (SELECT max(id) FROM runs) WHERE bug = new.id AND last_run IS NULL;
    INSERT INTO fixes SELECT new.id, (SELECT max(id) + 1 FROM runs), NULL WHERE new.state = 'fixed';
END;

-- What experiments have shown about failed runs, as JSON. From these and the runs, grouping.py derives `runs.bug`.
CREATE TABLE explanations (run INTEGER PRIMARY KEY, facts TEXT NOT NULL);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    daemon INTEGER NOT NULL REFERENCES daemons,
    toolchain INTEGER NOT NULL REFERENCES toolchains,
    purpose TEXT NOT NULL,
    spec TEXT NOT NULL,
    seed INTEGER NOT NULL,
    host TEXT NOT NULL,
    devices TEXT NOT NULL,
    started REAL NOT NULL,
    seconds REAL NOT NULL DEFAULT 0,
    verdict TEXT, -- NULL while it runs
    title TEXT NOT NULL DEFAULT '',
    signature TEXT NOT NULL DEFAULT '',
    device TEXT,
    bug INTEGER REFERENCES bugs,
    bytes INTEGER, -- of its folder; NULL when it has none
    detail TEXT NOT NULL DEFAULT '',
    facts TEXT NOT NULL DEFAULT '{}',
    plan TEXT NOT NULL,
    symptom TEXT NOT NULL DEFAULT '',
    kind TEXT NOT NULL DEFAULT 'vague' -- of that symptom
);
CREATE INDEX runs_by_seed ON runs (seed);
CREATE INDEX runs_by_seconds ON runs (seconds);
CREATE INDEX runs_by_bug ON runs (bug) WHERE bug IS NOT NULL;
CREATE INDEX runs_by_symptom ON runs (symptom) WHERE bug IS NOT NULL;
CREATE INDEX runs_by_bug_with_folders ON runs (bug) WHERE bug IS NOT NULL AND bytes IS NOT NULL;
CREATE INDEX runs_unfinished ON runs (daemon) WHERE verdict IS NULL;
CREATE INDEX runs_with_folders ON runs (signature, bytes) WHERE bytes IS NOT NULL;
-- All that a list of runs is filtered and sorted by, without the long columns.
CREATE INDEX runs_listed ON runs (id, purpose, verdict, spec, host, devices, bug, seconds);

-- Counts of fuzzing runs. They outlive the rows of old passes, and keep `status` quick.
CREATE TABLE tallies (
    host TEXT, devices TEXT, spec TEXT, verdict TEXT, runs INTEGER NOT NULL, seconds REAL NOT NULL,
    PRIMARY KEY (host, devices, spec, verdict)
) WITHOUT ROWID;
CREATE TABLE hours (hour INTEGER, verdict TEXT, runs INTEGER NOT NULL, PRIMARY KEY (hour, verdict)) WITHOUT ROWID;
CREATE TRIGGER tally AFTER UPDATE OF verdict ON runs WHEN new.purpose = 'fuzz' BEGIN
    UPDATE tallies SET runs = runs - 1, seconds = seconds - old.seconds
        WHERE (host, devices, spec, verdict) = (old.host, old.devices, old.spec, old.verdict);
    INSERT INTO tallies VALUES (new.host, new.devices, new.spec, new.verdict, 1, new.seconds)
        ON CONFLICT DO UPDATE SET runs = runs + 1, seconds = seconds + new.seconds;
    UPDATE hours SET runs = runs - 1 WHERE (hour, verdict) = (CAST(old.started / 3600 AS INT), old.verdict);
    INSERT INTO hours VALUES (CAST(new.started / 3600 AS INT), new.verdict, 1) ON CONFLICT DO UPDATE SET runs = runs + 1;
END;

-- The same by the verdict that a run had first, so that they never fall.
CREATE TABLE counters (
    host TEXT, spec TEXT, verdict TEXT, runs INTEGER NOT NULL, seconds REAL NOT NULL, cases INTEGER NOT NULL,
    PRIMARY KEY (host, spec, verdict)
) WITHOUT ROWID;
CREATE TRIGGER counting AFTER UPDATE OF verdict ON runs WHEN new.purpose = 'fuzz' AND old.verdict IS NULL BEGIN
    INSERT INTO counters
        VALUES (new.host, new.spec, new.verdict, 1, new.seconds, coalesce(json_extract(new.facts, '$.cases'), 0))
        ON CONFLICT DO UPDATE SET runs = runs + 1, seconds = seconds + new.seconds, cases = cases + excluded.cases;
END;

-- On which tinygrad each bug has shown, and on which a rerun of a failed run has passed.
CREATE TABLE seen (bug INTEGER, toolchain INTEGER, runs INTEGER NOT NULL, PRIMARY KEY (bug, toolchain)) WITHOUT ROWID;
CREATE TABLE passed (run INTEGER, toolchain INTEGER, runs INTEGER NOT NULL, PRIMARY KEY (run, toolchain)) WITHOUT ROWID;

-- The probe's checks that have caught their canary on a tinygrad.
CREATE TABLE canaries (source_hash TEXT, backend TEXT, name TEXT, PRIMARY KEY (source_hash, backend, name));

-- Where each bug has shown: in all runs, and in fuzzing runs.
CREATE TABLE sightings (
    bug INTEGER, host TEXT, devices TEXT, runs INTEGER NOT NULL, fuzzing INTEGER NOT NULL,
    PRIMARY KEY (bug, host, devices)
) WITHOUT ROWID;
CREATE TRIGGER sighting AFTER UPDATE OF bug ON runs WHEN new.bug IS NOT old.bug BEGIN
    UPDATE sightings SET runs = runs - 1, fuzzing = fuzzing - (old.purpose IN ('fuzz', 'case'))
        WHERE (bug, host, devices) = (old.bug, old.host, old.devices);
    INSERT INTO sightings SELECT new.bug, new.host, new.devices, 1, new.purpose IN ('fuzz', 'case')
        WHERE new.bug IS NOT NULL ON CONFLICT DO UPDATE SET runs = runs + 1, fuzzing = fuzzing + excluded.fuzzing;
    UPDATE seen SET runs = runs - 1 WHERE (bug, toolchain) = (old.bug, old.toolchain);
    INSERT INTO seen SELECT new.bug, new.toolchain, 1 WHERE new.bug IS NOT NULL
        ON CONFLICT DO UPDATE SET runs = runs + 1;
END;

-- Why runs said nothing about tinygrad.
CREATE TABLE not_tried (signature TEXT PRIMARY KEY, verdict TEXT, title TEXT, runs INTEGER NOT NULL, last INTEGER);
CREATE TRIGGER not_trying AFTER UPDATE OF verdict ON runs BEGIN
    UPDATE not_tried SET runs = runs - 1 WHERE signature = old.signature;
    INSERT INTO not_tried SELECT new.signature, new.verdict, new.title, 1, new.id
        WHERE new.verdict IN ('setup-error', 'unsupported')
        ON CONFLICT DO UPDATE SET runs = runs + 1, title = excluded.title, last = max(last, excluded.last);
END;

-- The changed settings of fuzzing runs that passed or found a bug, alone and in pairs.
CREATE TABLE changed (
    id INTEGER PRIMARY KEY, name TEXT, value TEXT, runs INTEGER NOT NULL DEFAULT 0, failures INTEGER NOT NULL DEFAULT 0,
    UNIQUE (name, value)
);
CREATE TABLE pairs (
    one INTEGER REFERENCES changed, other INTEGER REFERENCES changed, runs INTEGER NOT NULL, failures INTEGER NOT NULL,
    found_after INTEGER NOT NULL,
    PRIMARY KEY (one, other)
) WITHOUT ROWID;

-- What look-ups in the kernel cache gave: hits, misses, audited, stale.
CREATE TABLE cache_results (result TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;

-- What each plan of an unfinished investigation has given so far, so that it can resume.
CREATE TABLE trials (
    inquiry TEXT, plan TEXT, hits INTEGER NOT NULL, passes INTEGER NOT NULL, others INTEGER NOT NULL, run INTEGER,
    PRIMARY KEY (inquiry, plan)
) WITHOUT ROWID;

-- Cards that get no runs.
CREATE TABLE holds (
    host TEXT, card TEXT,
    state TEXT, -- 'quarantined' or 'drained'
    reason TEXT NOT NULL,
    since REAL NOT NULL,
    next_test REAL,
    PRIMARY KEY (host, card, state)
) WITHOUT ROWID;

-- The smallest hashes of the kernels that have been checked; kernels.py counts them.
CREATE TABLE kernels (hash INTEGER PRIMARY KEY);

-- The matrix: each cell's latest result, and the times that it is compared with, as JSON.
CREATE TABLE cells (host TEXT, devices TEXT, cell TEXT, record TEXT NOT NULL, UNIQUE (host, devices, cell));
CREATE TABLE baselines (host TEXT, devices TEXT, cell TEXT, times TEXT NOT NULL, UNIQUE (host, devices, cell));

-- The branches and rules of the last few tinygrads, and when each was first reached.
CREATE TABLE points (
    source_hash TEXT, point TEXT, reached REAL, PRIMARY KEY (source_hash, point)
) WITHOUT ROWID;
