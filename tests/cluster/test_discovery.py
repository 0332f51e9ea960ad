"""Finding workers. Every program here runs in a namespace, so no query reaches a real network."""

import contextlib
import hashlib
import hmac
import json
import shutil
import subprocess
import sys

import pytest

from support.checkpoints import DEEPSEEK, PROMPT, QWEN
from support.network import network
from support.programs import WORKER, shimmer
from support.runs import assert_same_bits, refusal, run
from support.server import serve
from support.workers import wait_until, worker


class Site:
    def __init__(self, net, stack, folder):
        self.net, self.stack, self.folder = net, stack, folder
        self.home = net.machine(lans=(0, 1))
        self.there = {"launcher": self.home.launcher}

    def start(self, machine, store, *flags, listen=None):
        flags = ["--announce", "--cache", "1M", "--store", self.folder / store, *flags]
        started = worker(None, *flags, listen=listen, launcher=machine.launcher)
        return self.stack.enter_context(started)

    def status(self, *arguments, code=0):
        report = json.loads(shimmer("status", *arguments, "--json", code=code, **self.there).stdout)
        return {each["address"]: each["up"] for each in report["workers"]}

    def spread(self, workers="auto", model=QWEN):
        shimmer("spread", model, "--name", "tiny", "--workers", workers, **self.there)

    def python(self, script, *arguments):
        command = [*self.home.launcher, sys.executable, "-c", script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture
def site(tmp_path):
    shimmer("key", "new")
    with network() as net, contextlib.ExitStack() as stack:
        yield Site(net, stack, tmp_path)


def test_each_announced_worker_with_the_key_is_found_once(site, tmp_path):
    crowded, both, stranger = site.net.machine(), site.net.machine((0, 1)), site.net.machine()
    shimmer("key", "new", tmp_path / "other.key")
    site.start(site.home, "beside")
    site.start(crowded, "a")
    site.start(crowded, "b", listen="0.0.0.0:7576")
    site.start(both, "c")
    site.start(both, "d", listen=f"{both.hosts[1]}:7576")
    site.start(stranger, "e", "--key-file", tmp_path / "other.key")
    with worker(QWEN, listen="0.0.0.0:7576", launcher=stranger.launcher):
        found = site.status("--workers", "auto")
    expected = [f"{each.host}:7575" for each in (site.home, crowded, both)]
    expected += [f"{crowded.host}:7576", f"{both.hosts[1]}:7576"]
    assert found == dict.fromkeys(expected, True)


def test_what_discovery_lacks_is_named(site, shimmer_home):
    assert "--announce" in refusal("status", "--workers", "auto", **site.there)
    one, other = site.net.machine(), site.net.machine()
    site.start(one, "a")
    shutil.copytree(site.folder / "a", site.folder / "copy")
    site.start(other, "copy")
    message = refusal("status", "--workers", "auto", **site.there)
    assert f"{one.host}:7575 and {other.host}:7575 have the same id" in message

    def start(*flags):
        command = [*site.home.launcher, WORKER, "--announce", *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)

    assert "--listen 0.0.0.0" in start("--listen", "127.0.0.1").stderr
    (shimmer_home / "cluster.key").unlink()
    assert "needs a cluster key" in start("--insecure").stderr
    assert "cluster key" in refusal("status", "--workers", "auto", code=2, **site.there)


def test_a_spread_model_follows_its_workers(site):
    one, other = site.net.machine(), site.net.machine()
    site.start(one, "a")
    second = site.start(other, "b")
    with worker(QWEN, "--announce", listen="0.0.0.0:7576", launcher=one.launcher):
        site.spread()
    site.start(other, "newcomer", listen="0.0.0.0:7576")
    one.move(20)
    other.move(21)
    assert site.status("tiny") == {"198.18.0.20:7575": True, "198.18.0.21:7575": True}
    moved = run("tiny", "--workers", "auto", tokens=PROMPT, **site.there)
    assert_same_bits(moved, run(QWEN, tokens=PROMPT))

    second.kill()
    one.move(3)  # which the other had
    store_id = json.loads((site.folder / "b" / "shimmer-store.json").read_text())["id"]
    assert site.status("tiny", code=1) == {"198.18.0.3:7575": True, f"id/{store_id}": False}


def test_auto_picks_the_holders_of_a_model_that_was_spread_by_address(site):
    machine = site.net.machine()
    site.start(machine, "a")
    site.start(machine, "b", listen="0.0.0.0:7576")
    site.spread(f"{machine.host}:7576")
    machine.move(30)
    assert site.status("tiny", "--workers", "auto") == {"198.18.0.30:7576": True}


COMPLETE = """
import http.client, json, sys
link = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=60)
body = {"prompt": [int(sys.argv[2]), 50], "max_tokens": 4}
link.request("POST", "/v1/completions", json.dumps(body))
print(link.getresponse().status == 200 or "")
"""


def test_a_server_finds_a_lost_worker_at_its_new_address(site):
    machine = site.net.machine()
    first = site.start(machine, "a")
    site.spread(model=DEEPSEEK)  # Its tables have connections of their own.
    with serve("tiny", **site.there) as server:
        port = str(server.address[1])
        assert site.python(COMPLETE, port, "1")
        first.kill()
        machine.move(40)
        site.start(machine, "a", listen="0.0.0.0:7600")
        wait_until(lambda: site.python(COMPLETE, port, "2"), "an answer")


ASK = """
import socket, sys
link = socket.socket(type=socket.SOCK_DGRAM)
link.settimeout(30)
for query in sys.argv[2:]:
    link.sendto(bytes.fromhex(query), (sys.argv[1], 7575))
print(link.recv(4096).hex())
"""


def test_only_a_genuine_query_is_answered_and_with_no_more_bytes(site, shimmer_home):
    secret = bytes.fromhex((shimmer_home / "cluster.key").read_text().split("-")[-1])
    salt = (3).to_bytes(16, "little")
    key = hashlib.blake2b(key=secret, salt=salt, person=b"shimmer1", digest_size=32).digest()

    def query(nonce, kind=1, key=key):
        body = (b"SHMRLN1" + bytes([kind]) + bytes([nonce]) * 16).ljust(168, b"\0")
        return body + hmac.digest(key, body, "sha256")

    machine = site.net.machine()
    site.start(machine, "a")
    ignored = [query(1, key=bytes(32)), query(2, kind=2), query(3)[:-1], query(4) + b"\0", b""]
    queries = [each.hex() for each in [*ignored, query(5)]]
    answer = bytes.fromhex(site.python(ASK, machine.host, *queries))
    assert len(answer) == len(query(5))
    assert answer[7:30] == bytes([2, *[5] * 16, 198, 18, 0, 2]) + (7575).to_bytes(2, "big")
    assert answer[168:] == hmac.digest(key, answer[:168], "sha256")


def test_a_partition_hides_a_worker_until_it_ends(site):
    near, far = site.net.machine(), site.net.machine()
    site.start(near, "a")
    site.start(far, "b")
    with far.partition():
        assert list(site.status("--workers", "auto")) == [f"{near.host}:7575"]
    assert len(site.status("--workers", "auto")) == 2
