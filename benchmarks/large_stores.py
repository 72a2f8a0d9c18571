"""Times commands and pages on stores of 100, 100,000 and 1,000,000 runs, and a daemon while 20 people watch.

The runs are copies of a few real ones, spread over 30 days, 64 cards and up to 5,000 minimised bugs. One bug
has a tenth of all runs.
"""

import json
import random
import shutil
import statistics
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import asdict

from harness import HCQFUZZ, Benchmark, hcqfuzz, pins
from hcqfuzz.grouping import Explanation, Observation, headed_by
from hcqfuzz.planning.catalog import Catalog
from hcqfuzz.planning.knobs import Request
from hcqfuzz.planning.plan import make_plan
from hcqfuzz.store.coverage import add_coverage
from hcqfuzz.store.database import Database

COMMANDS = ["--help", "plan --spec=TrainBert --seed=1", "bugs", "status", "show b1", "show r1", "devices", "report b1"]
COMMANDS += ["bugs --json", "coverage", "show b7", "ignore b9 --reason=timed"]
PAGES = ["", "devices", "coverage", "bugs/b1", "runs/r1", "runs/r2", "runs/r2?q=needle", "runs", "runs?sort=slowest"]
PAGES += ["runs?verdict=hang&device=CUDA:9", "bugs/b7", "?q=bug+77", "matrix", "metrics"]
PAGES += [f"api/{name}" for name in ("bugs", "bugs/b7", "runs", "runs/r1", "status", "devices", "coverage", "reach")]
SPECS = """
from hcqfuzz import TestSpec
class Loud(TestSpec):
    def get_exec_state(self): return {}, ["sh", "-c", "seq 3000000 >&2; exit 1"], 60
class Brief(TestSpec):
    def get_exec_state(self): return {}, ["python3", "-S", "-c", "sum(range(10**7))"], 60
"""
COPY = """
    WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1)
    INSERT INTO runs (daemon, toolchain, purpose, spec, seed, host, devices, started, seconds, facts, plan)
    SELECT daemon, toolchain, purpose, spec, n, 'box' || (n / 7 % 8), 'CUDA:' || (n / 59 % 8),
        started - 30 * 86400.0 * (?1 - n) / ?1, n * 7919 % 60000 / 1000.0, facts,
        json_set(plan, '$.changed', json((SELECT changed FROM samples WHERE rowid = n % 300 + 1)))
    FROM numbers, runs WHERE runs.id = 1
"""
BUG = """
    INSERT INTO bugs (signature, verdict, title, found_after, minimised, cause, example, key)
    VALUES (?1, 'crash', ?1, 0, 1, ?2, ?3, ?4)
"""
benchmark = Benchmark("large-stores", __doc__, least=100, most=1_000_000)
specs = benchmark.folder / "specs.py"
specs.write_text(SPECS)


def build(size):
    store, catalog, bugs = benchmark.folder / str(size), Catalog(), min(5000, size // 10)
    shutil.rmtree(store, ignore_errors=True)
    flags = ["--runs=1", "--plain", "--no-minimize", "--repeat-share=0", "--dir", store]
    hcqfuzz("run", "--spec=TrainBertShort", *pins("NOOPT=1"), *flags)
    hcqfuzz("run", "--specs", specs, "--spec=Loud", *flags)
    hcqfuzz("run", "--spec=BertPieces", *pins("PROGRAMS=20"), *flags)  # for the points that `coverage` lists
    db = Database(store, create=False)
    with db.transaction():
        db.execute("CREATE TEMP TABLE samples (changed)")
        for seed in range(300):
            changed = make_plan(catalog.spec("TrainBertShort"), catalog.kinds[0], seed, Request()).case.changed
            db.execute("INSERT INTO samples VALUES (?)", json.dumps(changed))
            add_coverage(db, changed, seed % 3 == 0)
        for n in range(2, bugs + 1):
            # Most bugs of a campaign are small programs, which need no setting.
            run, trigger = 10 * n - 9, {"SETTING": str(n)} if n % 10 == 0 else {}
            known = Explanation(Observation(run, f"bug {n}"), trigger, trigger, needs_program=not trigger, example=run)
            db.execute("INSERT INTO explanations VALUES (?, ?)", run, json.dumps(asdict(known)))
            db.execute(BUG, f"bug {n}", json.dumps(trigger), run, headed_by(run))
        db.execute(COPY, size)
        db.execute(f"""
            UPDATE runs SET bug = CASE id % 10 WHEN 0 THEN 1 WHEN 1 THEN id / 10 % {bugs} + 1 END,
                verdict = CASE WHEN id % 10 < 2 THEN 'crash' WHEN id % 10 = 2 THEN 'unsupported' ELSE 'pass' END
            WHERE verdict IS NULL
        """)
    db.connection.close()
    return str(store)


def milliseconds(action):
    times = []
    for _ in range(5):
        started = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - started))
    return round(statistics.median(times))


@contextmanager
def dashboard(store):
    with subprocess.Popen(
        [*HCQFUZZ, "dashboard", "--port=0", "--json", "--dir", store], stdout=subprocess.PIPE
    ) as server:
        url = json.loads(server.stdout.readline())["url"]
        try:
            yield lambda page, **headers: urllib.request.urlopen(
                urllib.request.Request(url + page, None, headers)
            ).read()
        finally:
            server.terminate()


def time_all(store):
    def call(command):
        subprocess.run([*HCQFUZZ, *command.split(), "--dir", store], check=True, capture_output=True)

    times = {command: milliseconds(lambda command=command: call(command)) for command in COMMANDS}
    with dashboard(store) as get:
        return times | {f"/{page}": milliseconds(lambda page=page: get(page)) for page in PAGES}


def runs_while_watched(store, viewers):
    """In 20 s, on one core. Each viewer refreshes one of the first five pages, as the page's script does."""
    done = threading.Event()

    def watch(get, page):
        done.wait(random.uniform(0, 4))
        while get(page, **{"X-Refresh": "1"}) and not done.wait(4):
            pass

    with dashboard(store) as get:
        threads = [threading.Thread(target=watch, args=(get, PAGES[n % 5])) for n in range(viewers)]
        for thread in threads:
            thread.start()
        runs = hcqfuzz("run", "--specs", specs, "--spec=Brief", "--jobs=1", "--for=20", "--no-minimize", "--dir", store)
        done.set()
        for thread in threads:
            thread.join()
    return len(runs)


sizes = [size for size in (100, 100_000, 1_000_000) if benchmark.args.least <= size <= benchmark.args.most]
stores = {size: benchmark.once(f"store {size}", lambda size=size: build(size)) for size in sizes}
results = [benchmark.once(f"times {size}", lambda size=size: time_all(stores[size])) for size in sizes]
print(f"{'milliseconds':36}", *(f"{size:>9}" for size in sizes))
for what in results[0]:
    print(f"{what:36}", *(f"{times[what]:>9}" for times in results))
for turn, viewers in enumerate((0, 20, 0, 20) * (100_000 in sizes)):
    runs = benchmark.once(f"watched {turn}", lambda viewers=viewers: runs_while_watched(stores[100_000], viewers))
    print(f"{viewers} viewers: {runs} runs")
