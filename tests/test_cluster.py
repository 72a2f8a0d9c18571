"""A real Ray head and two nodes. The nodes cannot see the driver's folder, and their cards are simulated."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from conftest import wait_until
from planted import Fault, plant
from ray_lab import ADDRESS, RayLab
from test_dashboard import get

RAY = f"--ray={ADDRESS}"
SIMULATED = """
    import platform
    from hcqfuzz import Card, DeviceSpec

    class SIM(DeviceSpec):
        scale = "small"

        def cards(self):
            return [Card(0, "simulated", "0000:01:00.0")]

        def pin(self, target, cards):
            return {"CC": "false"} if platform.node() == "alpha" else {}
"""


@pytest.fixture(scope="module")
def nodes():
    if os.geteuid():
        pytest.skip("network namespaces need root")
    folder = Path(tempfile.mkdtemp(prefix="ray"))  # short, for the sake of Ray's sockets
    with RayLab(folder) as nodes:
        yield nodes
    shutil.rmtree(folder)


@pytest.fixture
def cluster(nodes, lab):
    for name in {"alpha", "beta"} - nodes.nodes.keys():
        nodes.join(name, lab.folder.parent)
    lab.prefix, lab.env = nodes.inside(), lab.env | nodes.env
    return nodes


def running(lab):
    return {run["host"]: run for run in lab.json("status")["running"] if run["doing"]}


def test_an_address_that_is_no_cluster_is_one_line(lab):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "cannot reach a Ray head" in lab.error("run", f"--ray=127.0.0.1:{closed.getsockname()[1]}")
    assert "HOST:PORT" in lab.error("run", "--ray=local")
    lab.write("ray.py", "import no_such_module")
    assert "pip install '.[ray]'" in lab.error("run", "--ray=127.0.0.1:1")


@pytest.mark.cluster
@pytest.mark.xdist_group("cluster")
class TestCluster:
    def test_a_wrong_token_is_one_line(self, lab, cluster):
        assert "token" in lab.error("run", RAY, env={"RAY_AUTH_TOKEN": "wrong"})

    def test_the_trainer_reaches_the_hosts_and_both_get_work(self, lab, cluster):
        runs = lab.fuzz(RAY, "--spec=BertInfer", "--plain", "--set=NOOPT=1", runs=2)
        assert {(run["host"], run["verdict"], run["checks"]["eval"]) for run in runs} == {
            ("alpha", "pass", 3),
            ("beta", "pass", 3),
        }

    def test_a_bug_is_seen_reproduced_and_minimised_across_hosts(self, lab, cluster):
        flag = lab.spec("time.sleep(1); sys.exit('B' in os.environ and 'it broke')", env={"A": 1, "B": 1})
        runs = lab.fuzz(RAY, flag, runs=2)
        assert Path(runs[0]["path"], "stderr.log").read_text() == "it broke\n"
        assert sorted(lab.json("bugs")[0]["hosts"]) == ["alpha", "beta"]
        prefix, lab.prefix = lab.prefix, []  # the dashboard needs only the store
        url, lab.prefix = lab.dashboard(), prefix
        assert b"alpha beta" in get(url, "/bugs/b1")
        assert [len(json.loads(get(url, f"/api/bugs?host={host}"))) for host in ("alpha", "beta", "other")] == [1, 1, 0]
        assert lab.json("reproduce", "b1", RAY, "--device=beta/CPU", status=1)["host"] == "beta"
        assert lab.json("minimize", "b1", RAY)["trigger"] == {"B": "1"}

    def test_a_bad_card_is_quarantined_after_a_try_on_another_host(self, lab, cluster):
        lab.write("sim.py", SIMULATED)
        flag = lab.spec("from tinygrad import Tensor; (Tensor([1, 2]) + 1).tolist()", env={"PARALLEL": 0})
        runs = lab.fuzz(RAY, "--specs=sim.py", "--device=SIM", flag, runs=4)
        assert [run["host"] for run in runs if run["verdict"] != "pass"] == ["alpha"]
        assert [(bug["blame"], bug["suspect"]) for bug in lab.json("bugs")] == [("hardware", "alpha/SIM:0")]
        cards = lab.json("devices", RAY, "--specs=sim.py")
        assert {c["host"]: c["health"] for c in cards if c["id"] == "SIM:0"} == {"alpha": "quarantined", "beta": "ok"}

    def test_a_host_with_another_tinygrad_is_refused(self, lab, cluster):
        cluster.join("gamma", PYTHONPATH=str(plant(Fault("tensor.py", "# edited"), cluster.folder / "edited")))
        try:
            message = lab.error("run", RAY, "--device=gamma/CPU")
        finally:
            cluster.kill("gamma")
        assert "host gamma is refused: its tinygrad" in message and "differs from the campaign's" in message

    def test_a_node_dies_and_rejoins_and_then_the_driver_dies(self, lab, cluster):
        finished = lab.fuzz(RAY, lab.spec("pass", "Brief"), runs=4)
        stubborn = "signal.signal(signal.SIGINT, signal.SIG_IGN); print('last words'); os.fork(); time.sleep(900)"
        daemon = lab.start("run", RAY, lab.spec(stubborn), "--json", stderr=subprocess.DEVNULL)
        wait_until(lambda: len(running(lab)) == 2 and running(lab)["beta"]["seconds"] > 6)
        cluster.ip("beta", "link set eth0 down")  # first, so that no connection is closed politely
        cluster.kill("beta")
        wait_until(lambda: lab.json("bugs"), seconds=300)
        lost = json.loads(daemon.stdout.readline())
        assert (lost["verdict"], lost["host"]) == ("host-lost", "beta") and list(running(lab)) == ["alpha"]
        assert (
            Path(lost["path"], "stdout.log").read_text() == "last words\n" and Path(lost["path"], "plan.json").exists()
        )
        assert [lab.json("show", run["id"])["verdict"] for run in finished] == ["pass"] * 4
        cluster.ip("beta", "link set eth0 up")
        cluster.join("beta", lab.folder.parent)
        wait_until(lambda: len(running(lab)) == 2 and len(lab.processes(cluster.folder)) == 6, seconds=300)
        daemon.kill()
        wait_until(lambda: not lab.processes(cluster.folder), seconds=300)
