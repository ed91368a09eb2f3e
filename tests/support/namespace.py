"""Linux namespaces with private mounts and a network that has no external route."""

import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

_UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net", "--mount"]
_PID_NAMESPACE_OPTIONS = ["--pid", "--kill-child", "--mount-proc"]


@dataclass(frozen=True)
class Namespace:
    """The namespaces of the process `pid`."""

    pid: int
    has_pid_namespace: bool

    @property
    def command_prefix(self):
        """The arguments that run a following command inside the namespaces."""
        pid_option = ["-p"] if self.has_pid_namespace else []
        return ["nsenter", f"--target={self.pid}", "--preserve-credentials", "-U", "-n", "-m", *pid_option]

    def run_command(self, *command):
        """Run `command` inside the namespaces, and require that it succeeds."""
        subprocess.run([*self.command_prefix, *map(str, command)], check=True)

    def get_host_path(self, path):
        """Return the path at which processes outside the mount namespace can access `path`."""
        return Path(f"/proc/{self.pid}/root{path}")

    def count_connection_attempts(self):
        """Return the kernel's count of unroutable packets. While `lo` is down, every attempt is one."""
        names, values = map(str.split, Path(f"/proc/{self.pid}/net/snmp").read_text().splitlines()[:2])
        count = int(values[names.index("OutNoRoutes")])
        if (ipv6_path := Path(f"/proc/{self.pid}/net/snmp6")).exists():
            count += int(dict(map(str.split, ipv6_path.read_text().splitlines()))["Ip6OutNoRoutes"])
        return count


def build_hide_prefix(directory):
    """Return arguments, to follow `command_prefix`, that make `directory` appear empty to one command."""
    return ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', directory]


@contextmanager
def create_namespace(with_pid_namespace=False):
    """Create a `Namespace`, or skip the test. A PID namespace kills its processes when the block exits."""
    pid_options = _PID_NAMESPACE_OPTIONS if with_pid_namespace else []
    command = [*_UNSHARE_COMMAND, *pid_options, "sh", "-c", "echo ready; exec cat"]
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("needs the Linux commands unshare, nsenter and ip")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            pytest.skip("this user cannot create namespaces")
        pid = psutil.Process(process.pid).children()[0].pid if with_pid_namespace else process.pid
        yield Namespace(pid, with_pid_namespace)
