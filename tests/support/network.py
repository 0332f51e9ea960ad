"""Machines on networks of their own: namespaces, joined by bridges that are in one too.

Nothing here touches this machine's own namespace, and no namespace has a route out. Each lasts as
long as a process that holds it, so none has a name that could clash, or outlives the tests.
"""

import contextlib
import ipaddress
import os
import shutil
import subprocess
from dataclasses import dataclass, field

import pytest


@dataclass
class Machine:
    pid: int
    hosts: dict[int, str] = field(default_factory=dict)  # its address on each LAN

    @property
    def launcher(self):
        """What to put before a command to run it on this machine."""
        return ("nsenter", f"--net=/proc/{self.pid}/ns/net")

    @property
    def host(self):
        return self.hosts[min(self.hosts)]

    def run(self, *command, script):
        subprocess.run([*self.launcher, *command], input=script, text=True, check=True)

    def ip(self, *lines):
        self.run("ip", "-batch", "-", script="\n".join(lines) + "\n")

    def move(self, number, lan=0):
        """Gives it this address on a LAN, in place of the one it had."""
        host = self.hosts[lan] = str(ipaddress.ip_address("198.18.0.0") + 256 * lan + number)
        self.ip(f"address flush dev eth{lan}", f"address add {host}/24 broadcast + dev eth{lan}")

    @contextlib.contextmanager
    def partition(self):
        """Silently drops all that it sends and receives, but for its loopback."""
        if not shutil.which("nft"):
            pytest.skip("nftables is not installed")
        rules = """table inet partition {
            chain arriving { type filter hook input priority 0; iifname != "lo" drop; }
            chain leaving { type filter hook postrouting priority 0; oifname != "lo" drop; }
        }
        """
        self.run("nft", "-f", "-", script=rules)
        try:
            yield
        finally:
            self.run("nft", "-f", "-", script="delete table inet partition\n")


class Network:
    def __init__(self, stack):
        self._stack = stack
        self._switch = self._namespace()
        self._lans = set()
        self._count = 0

    def _namespace(self):
        command = ["unshare", "--net", "sh", "-c", "echo ready; exec cat"]
        holder = self._stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        if not holder.stdout.readline():
            pytest.skip("network namespaces cannot be made here")
        assert os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        return Machine(holder.pid)

    def machine(self, lans=(0,)):
        """A new machine. The Nth is 198.18.LAN.N on each of its LANs."""
        machine = self._namespace()
        machine.ip("link set lo up")
        self._count += 1
        for lan in lans:
            if lan not in self._lans:
                self._switch.ip(f"link add lan{lan} up type bridge")
                self._lans.add(lan)
            self._switch.ip(
                f"link add port{self._count}-{lan} up master lan{lan} type veth "
                f"peer name eth{lan} netns {machine.pid}"
            )
            machine.ip(f"link set eth{lan} up")
            machine.move(self._count, lan)
        return machine


@contextlib.contextmanager
def network():
    """An empty network. Skips the test without root."""
    if os.geteuid() != 0 or not all(map(shutil.which, ["ip", "nsenter", "unshare"])):
        pytest.skip("network namespaces need root, iproute2 and util-linux")
    with contextlib.ExitStack() as stack:
        yield Network(stack)
