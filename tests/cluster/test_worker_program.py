"""How shimmer-worker starts, listens and reads."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import pytest

from support.checkpoints import GRANITE, OLMOE, PROMPT, copy, shards
from support.programs import BUILD, WORKER
from support.runs import assert_same_bits, run
from support.workers import using, worker

REFUSE = BUILD / "tests" / "refuse"


def start(*arguments):
    command = [WORKER, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)


def descriptors(pid):
    """What a process has open: {number: target}."""
    targets = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # The connections of a run that just ended.
            targets[link.name] = os.readlink(link)
    return targets


def reads_directly(pid):
    """Whether a shard is open with O_DIRECT, according to the kernel."""
    for number, target in descriptors(pid).items():
        if target.endswith(".safetensors"):
            info = Path(f"/proc/{pid}/fdinfo/{number}").read_text().split()
            if int(info[info.index("flags:") + 1], 8) & os.O_DIRECT:
                return True
    return False


def test_binds_to_loopback_by_default():
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", 7575))
        except OSError:
            pytest.skip("the default port is in use")
    with worker(GRANITE, listen=None) as started:
        assert started.address == "127.0.0.1:7575"
        owned = descriptors(started.process.pid).values()
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        bound = [fields[1] for fields in sockets if f"socket:[{fields[9]}]" in owned]
        assert bound == [f"0100007F:{7575:04X}"]


def test_port_in_use_is_named():
    with worker(GRANITE) as first:
        second = start("--model", GRANITE, "--listen", first.address)
    assert second.returncode == 1
    assert first.address in second.stderr


@pytest.mark.parametrize(
    "flags", ["--listen 127.0.0.1:99999", "--cache lots", "--threads -1", "--isa abacus", "--what"]
)
def test_usage_error_names_the_mistake(flags):
    done = start("--model", GRANITE, "--listen", "127.0.0.1:0", *flags.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert flags.split()[-1] in done.stderr


def test_keeps_a_store_in_the_home_folder_by_default(shimmer_home):
    with worker(None):
        assert (shimmer_home / "store" / "shimmer-store.json").exists()


def test_missing_shard_is_refused_at_start(tmp_path):
    missing = shards(copy(GRANITE, tmp_path / "model"))[1]
    missing.unlink()
    done = start("--model", missing.parent, "--listen", "127.0.0.1:0")
    assert (done.returncode, done.stdout) == (1, "")
    assert missing.name in done.stderr


def test_reads_directly_where_the_file_system_allows():
    try:
        os.close(os.open(shards(GRANITE)[0], os.O_RDONLY | os.O_DIRECT))
    except OSError:
        pytest.skip("this file system refuses O_DIRECT")
    with worker(GRANITE) as started:
        run(GRANITE, *using(started), tokens=PROMPT)
        assert reads_directly(started.process.pid)
        assert "direct" in started.log


@pytest.mark.parametrize("model", [GRANITE, OLMOE], ids=["stacked", "per-expert"])
@pytest.mark.parametrize("refused", ["io_uring", "O_DIRECT", "io_uring O_DIRECT"])
def test_fallback_gives_the_same_bits(model, refused):
    launcher = [word for feature in refused.split() for word in (REFUSE, feature)]
    if subprocess.run([*launcher, "true"], check=False).returncode == 77:
        pytest.skip("seccomp filters are not available")
    with worker(model, "--cache", 0, launcher=launcher) as started:
        assert_same_bits(run(model, *using(started), tokens=PROMPT), run(model, tokens=PROMPT))
        if "io_uring" in refused:
            assert "pread" in started.log
            assert "anon_inode:[io_uring]" not in descriptors(started.process.pid).values()
        if "O_DIRECT" in refused:
            assert "buffered" in started.log
            assert not reads_directly(started.process.pid)
