"""Memory limits for a program: claimed, or enforced by the kernel."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.programs import WORKER
from support.workers import wait_until

unsanitized = pytest.mark.skipif(
    b"san_init" in WORKER.read_bytes(), reason="a sanitizer's own memory hides the program's"
)


def launcher_claiming(limit_bytes):
    """Shows a program a cgroup limit, in a private mount namespace. Nothing enforces the limit."""
    script = f"""
        mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory &&
        echo {limit_bytes} | tee /sys/fs/cgroup/memory.max \\
            > /sys/fs/cgroup/memory/memory.limit_in_bytes &&
        exec "$@"
    """
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    probe = subprocess.run([*launcher, "true"], capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        pytest.skip(f"cannot make a mount namespace: {probe.stderr}")
    return launcher


def own_memory_group():
    """This process's memory cgroup, and the name of the file that holds a limit there."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    groups = {controllers: group for _, controllers, group in lines}
    if "memory" in groups:
        return Path("/sys/fs/cgroup/memory" + groups["memory"]), "memory.limit_in_bytes"
    return Path("/sys/fs/cgroup" + groups.get("", "/")), "memory.max"


@contextlib.contextmanager
def enforced_limit(limit_bytes):
    """A launcher into a new cgroup under this process's own. OSError if none can be made."""
    parent, limit_file = own_memory_group()
    group = Path(tempfile.mkdtemp(prefix="shimmer-", dir=parent))
    members = group / "cgroup.procs"
    try:
        with (group / limit_file).open("r+") as limit:
            limit.write(str(limit_bytes))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(members)]
    finally:
        wait_until(lambda: not members.exists() or not members.read_text(), "an empty cgroup")
        group.rmdir()
