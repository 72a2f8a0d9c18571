"""How busy one driver keeps 256 simulated cards on a real Ray cluster, and how soon it notices a host's death.

A run sleeps for a minute, but has TrainBertShort's knobs, so that choosing it costs what it does in earnest.
"""

import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from harness import HCQFUZZ, Benchmark
from hcqfuzz.store.database import Database
from ray_lab import ADDRESS, RayLab

SPECS = """
from hcqfuzz import Card, DeviceSpec, Knob
from hcqfuzz.planning.catalog import Catalog

Short = Catalog().spec("TrainBertShort")

class SIM(DeviceSpec):
    scale = "small"
    def cards(self): return [Card(index, "simulated") for index in range({cards})]

class StandIn(Short):
    knobs = [Knob("GPUS", 1) if knob.name == "GPUS" else knob for knob in Short.knobs]
    def get_exec_state(self):
        self.stall_seconds = None
        return self.env, ["sleep", "60"], 600
"""
benchmark = Benchmark("many-hosts", __doc__, devices=256, hosts=2, settle=75, seconds=120)
args = benchmark.args


def measure():
    store, specs, folder = benchmark.folder / "runs", benchmark.folder / "sim.py", Path(tempfile.mkdtemp(prefix="ray"))
    shutil.rmtree(store, ignore_errors=True)
    specs.write_text(SPECS.format(cards=args.devices // args.hosts))
    with RayLab(folder) as lab:
        for number in range(args.hosts):
            lab.join(f"box{number}")
        words = ["run", f"--ray={ADDRESS}", "--device=SIM", "--specs", specs, "--dir", store, "--json", "--no-minimize"]
        with (benchmark.folder / "runs.jsonl").open("w") as lines:
            daemon = subprocess.Popen([*lab.inside(), *HCQFUZZ, *words], env=lab.env, stdout=lines)
        driver = psutil.Process(daemon.pid)
        time.sleep(args.settle)
        start, cpu = time.time(), sum(driver.cpu_times()[:2])
        time.sleep(args.seconds)
        end, cpu, memory = time.time(), sum(driver.cpu_times()[:2]) - cpu, driver.memory_info().rss
        lab.ip("box0", "link set eth0 down")
        lab.kill("box0")
        db = Database(store, create=False)
        while not db.value("SELECT 1 FROM bugs"):
            time.sleep(0.2)
        noticed = time.time() - end
        time.sleep(10)
        daemon.terminate()
        daemon.wait()
    shutil.rmtree(folder)
    # Only the minute that a run sleeps counts as busy, not its setting up or clearing away.
    runs = db.execute("SELECT started, verdict FROM runs")
    busy = sum(max(0, min(end, started + 60) - max(start, started)) for started, _ in runs)
    begun = sum(start <= started < end for started, _ in runs)
    return {
        "busy": busy / args.devices / (end - start),
        "driver seconds a run": cpu / begun,
        "driver MB": memory >> 20,
        "all started after": sorted(started for started, _ in runs)[args.devices - 1] - runs[0][0],
        "host-lost after": noticed,
        "runs lost": sum(verdict == "host-lost" for _, verdict in runs),
        "bugs": db.value("SELECT count(*) FROM bugs"),
    }


print(json.dumps(benchmark.once(f"{args.devices} devices", measure), indent=1))
