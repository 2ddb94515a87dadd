"""Machines made of Linux namespaces. They have no names, and end with their processes.

Each has a network of its own, wired to one switch that has no way out. It sees every file system
read-only, except for a private one in memory at `scratch`.
"""

import itertools
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.deploy import support
from tests.deploy.support import ROOT, tool

# With `bind`, a remount changes this namespace's view and not the file system itself.
# The mounts of other tests, which may hang or vanish, are left alone.
_BOOT = """
set -e
findmnt --list --noheadings --output TARGET --options rw | while read -r target; do
  case "$target" in /proc* | /sys* | /dev | /dev/pts | */pytest-of-*) continue ;; esac
  mount -o remount,bind,ro "$target"
done
mount -t tmpfs scratch "$1"
mount -t tmpfs scratch /dev/shm
ip link set lo up
echo ready
exec cat
"""


@dataclass(frozen=True)
class Machine:
    pid: int
    address: str
    scratch: Path

    @property
    def files(self):
        """Its scratch folder, as seen from outside."""
        return Path(f"/proc/{self.pid}/root{self.scratch}")

    def namespace(self, kind):
        return Path(f"/proc/{self.pid}/ns/{kind}").readlink()

    def _inside(self, command, variables):
        enter = ["nsenter", "--target", self.pid, "--net", "--mount", "--"]
        own = {"HOME": self.scratch, "TMPDIR": self.scratch, "PYTHONPATH": f"{self.scratch}:{ROOT}"}
        return [*enter, *command], own | (variables or {})

    def run(self, command, variables=None):
        return support.run(*self._inside(command, variables))

    def succeed(self, command, variables=None):
        return support.succeed(*self._inside(command, variables))

    def running(self, command, variables=None):
        return support.running(*self._inside(command, variables))


class Network:
    def __init__(self, stack, scratch):
        if os.geteuid() != 0:
            pytest.skip("making network namespaces needs root")
        for name in ("ip", "unshare", "nsenter", "findmnt"):
            tool(name)
        if (probe := support.run(["unshare", "--net", "--mount", "true"])).status:
            pytest.skip(f"cannot make namespaces here: {probe.err}")
        self._stack, self._scratch, self._numbers = stack, scratch, itertools.count(1)
        self._switch = stack.enter_context(self._booted(""))
        _configure(self._switch, "link add name switch up type bridge")

    def add_machine(self):
        number = next(self._numbers)
        machine = self._stack.enter_context(self._booted(f"192.0.2.{number}"))
        _configure(
            self._switch,
            f"link add name port{number} type veth peer name eth0 netns {machine.pid}",
            f"link set dev port{number} master switch up",
        )
        _configure(machine, f"address add {machine.address}/24 dev eth0", "link set dev eth0 up")
        return machine

    @contextmanager
    def _booted(self, address):
        command = ["unshare", "--net", "--mount", "--propagation", "private"]
        command += ["sh", "-c", _BOOT, "sh", self._scratch]
        with support.running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"ready\n"
            yield Machine(process.pid, address, self._scratch)


def _configure(machine, *commands):
    for command in commands:
        machine.succeed(["ip", *command.split()])
