"""A real Ray cluster on one machine, for the tests and the benchmarks. It needs root.

Each node has network, host name and process namespaces of its own, joined by a bridge with no route out,
because Ray listens on every interface and its head looks for cloud metadata.
"""

import os
import secrets
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil

ADDRESS = "10.99.0.1:6379"
RAY = Path(sys.executable).with_name("ray")


class RayLab:
    def __init__(self, folder):
        self.folder, self.prefix, self.nodes, self.spaces = folder, f"hcq{os.getpid()}", {}, []
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "RAY_TMPDIR": str(folder),
            "RAY_AUTH_MODE": "token",
        }
        self.env |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "RAY_USAGE_STATS_ENABLED": "0"}

    def __enter__(self):
        try:
            self.add_space("head")
            self.ip("head", "link add lab type bridge", "addr add 10.99.0.1/24 dev lab", "link set lab up")
            self.start("head", "--head --port=6379 --num-cpus=0 --include-dashboard=false")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self.nodes):
            self.kill(name)
        for name in self.spaces:
            subprocess.run(["ip", "netns", "delete", f"{self.prefix}{name}"], check=True)

    def ip(self, name, *commands):
        for command in commands:
            subprocess.run(["ip", "-n", f"{self.prefix}{name}", *command.split()], check=True)

    def inside(self, name="head"):
        """The start of a command that is to run on this node's network."""
        return ["nsenter", f"--net=/run/netns/{self.prefix}{name}"]

    def add_space(self, name):
        subprocess.run(["ip", "netns", "add", f"{self.prefix}{name}"], check=True)
        self.spaces.append(name)
        self.ip(name, "link set lo up")

    def join(self, name, hidden=None, cpus=1, **env):
        """`hidden` is a folder that this node is not to share with the driver."""
        if name not in self.spaces:
            self.add_space(name)
            self.ip("head", f"link add {name} type veth peer name eth0 netns {self.prefix}{name}")
            self.ip("head", f"link set {name} master lab up")
            self.ip(name, f"addr add 10.99.0.{len(self.spaces)}/24 dev eth0", "link set eth0 up")
        hide = f"mount -t tmpfs none {shlex.quote(str(hidden))};" if hidden else ""
        self.start(name, f"--address={ADDRESS} --num-cpus={cpus}", hide, env)

    def start(self, name, flags, before="", env=None):
        ready = self.folder / f"{name}.ready"
        ready.unlink(missing_ok=True)
        flags += f" --node-ip-address=10.99.0.{self.spaces.index(name) + 1} --object-store-memory=100000000"
        script = f"hostname {name}; {before} {RAY} start {flags} && touch {ready} && while :; do sleep 1; done"
        spaces = ["unshare", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
        own = {"HCQFUZZ_LOCK_DIR": str(self.folder / f"{name}-locks")}
        with (self.folder / f"{name}.log").open("w") as log:
            command = [*self.inside(name), *spaces, "sh", "-c", script]
            node = subprocess.Popen(command, env=self.env | own | (env or {}), cwd=self.folder, stdout=log, stderr=log)
        self.nodes[name] = node
        while not ready.exists():
            assert node.poll() is None, (self.folder / f"{name}.log").read_text()
            time.sleep(0.1)

    def kill(self, name):
        """As a loss of power does: every process of the node at once."""
        node = self.nodes.pop(name)
        processes = psutil.Process(node.pid).children(recursive=True) if node.poll() is None else []
        node.kill()
        node.wait()
        while any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes[:1]):
            time.sleep(0.05)
