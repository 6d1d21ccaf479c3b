"""Machines for a cluster. Each has its own network, host name, mounts and processes; this process is the head."""

import socket
import subprocess
import time

import psutil

HEAD = "10.213.0.1"
NODES = {"node1": "10.213.0.11", "node2": "10.213.0.12"}
PATIENCE = 240  # Seconds that anything may take before it counts as hung.
_SPACES = ("--net", "--uts", "--mount", "--pid")


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def make_network(folder):
    assert psutil.Process().pid == 1, "These tests need namespaces of their own: run make test-cluster."
    hosts = {"localhost": "127.0.0.1", "head": HEAD, **NODES}
    (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in hosts.items()))
    (folder / "unshared").mkdir()
    socket.sethostname("head")
    shell(f"""
        mount --bind '{folder}/hosts' /etc/hosts
        ip link set lo up
        ip link add switch address 02:00:00:00:00:01 type bridge
        ip address add {HEAD}/24 dev switch
        ip link set switch up
    """)


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited in vain for {what}."
        time.sleep(0.2)
    return result


def is_listening(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class Node:
    """It shares every folder with the head, but for `unshared`."""

    def __init__(self, name, folder):
        self.name, self.address, self._folder = name, NODES[name], folder
        self._children = []

    def boot(self):
        script = (
            f"mount -t tmpfs none '{self._folder}/unshared'; echo {self.name} > /proc/sys/kernel/hostname"
        )
        self._machine = subprocess.Popen(
            [
                "unshare",
                *_SPACES,
                "--fork",
                "--kill-child",
                "--mount-proc",
                "sh",
                "-ec",
                f"{script}; echo; exec sleep infinity",
            ],
            stdout=subprocess.PIPE,
        )
        assert self._machine.stdout.readline(), f"{self.name} did not boot"
        (self._init,) = psutil.Process(self._machine.pid).children()
        link, number = f"link{self._init.pid}", self.address.rpartition(".")[2]
        shell(f"""
            ip link add {link} type veth peer name eth0 address 02:00:00:00:00:{number} netns {self._init.pid}
            ip link set {link} master switch up
            nsenter --target {self._init.pid} --net sh -ec '
                ip link set lo up; ip address add {self.address}/24 dev eth0; ip link set eth0 up'
        """)

    def start(self, name, command, environment=None):
        enter = ["nsenter", "--target", str(self._init.pid), *_SPACES]
        self._children.append(start(self._folder, f"{self.name}-{name}", [*enter, *command], environment))

    def kill(self):
        """Every process on it, with no warning."""
        self._init.kill()
        for process in (*self._children, self._machine):
            process.wait(PATIENCE)
        self._machine.stdout.close()
        self._children = []


def start(folder, name, command, environment=None):
    with open(folder / f"{name}.log", "ab") as log:
        return subprocess.Popen(
            list(map(str, command)),
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
