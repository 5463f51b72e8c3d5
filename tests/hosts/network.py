"""Hosts on this machine: network namespaces that one switch joins, and nothing else reaches."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from presk.running.train.launch import mpiexec

# What `ssh HOST COMMAND…` is to a cluster. A host is named for its address.
REMOTE_SHELL = """#!/bin/sh
host=$1; shift
# MPI would find that the hosts share their memory, and send nothing through the network.
export UCX_TLS=tcp,self FI_PROVIDER=tcp
exec ip netns exec "{prefix}-$host" unshare --uts sh -c "hostname $host && exec $*"
"""


def ip(line):
    return subprocess.run(
        ["ip", *line.split()], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@dataclass(frozen=True)
class Network:
    prefix: str
    names: list[str]
    shell: Path

    def mpiexec(self, hosts):
        """The start of a command that runs one process on each, launched from the first."""
        launcher = [mpiexec()[0], "-launcher", "rsh", "-launcher-exec", self.shell]
        launcher += ["-iface", "eth0", "-hosts", ",".join(hosts), "-n", str(len(hosts))]
        return [self.shell, hosts[0], *launcher]

    def received(self, host):
        counter = "/sys/class/net/eth0/statistics/rx_bytes"
        return int(ip(f"netns exec {self.prefix}-{host} cat {counter}"))

    def cut_off(self, host):
        """At the switch, so that no packet tells anyone."""
        ip(f"-n {self.prefix}-switch link set port{self.names.index(host)} nomaster")

    def processes(self, host):
        return list(map(int, ip(f"netns pids {self.prefix}-{host}").split()))


@contextmanager
def network(count, folder):
    """It takes its namespaces with it, and whatever still runs in them."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.exit("making network namespaces needs root, and `ip` from iproute2", 1)
    prefix, shell = f"presk-{os.getpid()}", folder / "remote-shell"
    shell.write_text(REMOTE_SHELL.format(prefix=prefix), "utf-8")
    shell.chmod(0o755)
    made = Network(prefix, [f"10.77.0.{k + 1}" for k in range(count)], shell)

    def remove(name):
        for process in made.processes(name):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        ip(f"netns delete {prefix}-{name}")

    with ExitStack() as undo:
        for name in ("switch", *made.names):
            ip(f"netns add {prefix}-{name}")
            undo.callback(remove, name)
        switch = f"-n {prefix}-switch"
        ip(f"{switch} link add switch up type bridge")
        for k, host in enumerate(made.names):
            own = f"{prefix}-{host}"
            ip(f"{switch} link add port{k} type veth peer name eth0 netns {own}")
            ip(f"{switch} link set port{k} master switch up")
            ip(f"-n {own} address add {host}/24 dev eth0")
            ip(f"-n {own} link set eth0 up")
            ip(f"-n {own} link set lo up")
        yield made
