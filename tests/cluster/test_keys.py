"""The cluster key: its file, who is let in, and what can be seen on the wire."""

import contextlib
import hashlib
import re
import select
import socket
import subprocess
import threading
from pathlib import Path

import pytest
import zmq
from zmq.utils import z85

from support import wire
from support.checkpoints import PROMPT, QWEN
from support.network import network
from support.programs import WORKER, shimmer
from support.runs import assert_same_bits, ids, refusal, run
from support.server import serve
from support.stores import spread, status
from support.workers import endless_model, mid_answer, storing, using, wait_until, worker

AS_WORKER, AS_COORDINATOR, FINGERPRINT = 1, 2, 4


def new_key(path):
    shimmer("key", "new", path)
    return path


def derive(key, purpose):
    """As docs/security.md describes, with another BLAKE2b than the product's."""
    secret = bytes.fromhex(key.read_text().split("-")[-1])
    salt = purpose.to_bytes(16, "little")
    return hashlib.blake2b(key=secret, salt=salt, person=b"shimmer1", digest_size=32).digest()


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return new_key(tmp_path_factory.mktemp("keys") / "ours.key")


@pytest.fixture(scope="module")
def keyed(key):
    with worker(QWEN, "--key-file", key) as started:
        yield started


def test_a_new_key_is_private_and_never_overwritten(tmp_path, key):
    path = new_key(tmp_path / "new" / "folder" / "key")
    text = path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600
    assert re.fullmatch(
        f"shimmer-key-1-{derive(path, FINGERPRINT)[:4].hex()}-[0-9a-f]{{64}}\n", text
    )
    assert text != key.read_text()
    assert "exists" in refusal("key", "new", path)
    assert path.read_text() == text
    assert "key new" in refusal("key", code=2)


def test_a_key_survives_editors_and_pasting(tmp_path, key):
    line, path = key.read_text().strip(), new_key(tmp_path / "copy")
    for data in [
        f"\ufeff{line}\r\n".encode(),
        f"{line}\r\n".encode("utf-16"),
        f"\n  {line[:40]}\n{line[40:]}\u00a0\n\n".encode(),
        line.upper().encode(),
    ]:
        path.write_bytes(data)
        assert shimmer("key", "show", path).stdout.split()[0] == line.split("-")[3]


def test_a_damaged_key_is_refused_without_being_quoted(tmp_path, key):
    line, path = key.read_text().strip(), new_key(tmp_path / "copy")
    for text, why in [
        ("", "not a cluster key"),
        (line[:-1], "cut short"),
        (line[:-1] + ("1" if line[-1] == "0" else "0"), "mistyped"),
        (line + line, "other text"),
        (line.replace("key-1", "key-2"), "upgrade"),
    ]:
        path.write_text(text)
        message = refusal("key", "show", path)
        assert why in message
        assert line[-40:-20] not in message


def test_only_the_owner_and_a_group_may_read_a_key(tmp_path):
    path = new_key(tmp_path / "key")
    for mode in 0o644, 0o660:
        path.chmod(mode)
        assert f"chmod 600 {path}" in refusal("status", "--workers=127.0.0.1:1", "--key-file", path)
    path.chmod(0o640)
    shimmer("key", "show", path)


def test_the_default_key_serves_every_command(tmp_path):
    shimmer("key", "new")
    with storing(tmp_path, 2) as workers:
        assert "only coordinators with the key" in workers[0].log
        spread(QWEN, workers)
        assert_same_bits(run("tiny", tokens=PROMPT), run(QWEN, tokens=PROMPT))
        assert all(each["up"] for each in status("tiny")["workers"])
        shimmer("verify", "tiny")
        shimmer("rm", "tiny")


@pytest.mark.parametrize("command", ["run", "status", "spread", "plan"])
def test_another_key_is_named(command, keyed, tmp_path):
    arguments = {"run": [QWEN, "--tokens", ids(PROMPT)], "status": []}.get(command, [QWEN])
    other = new_key(tmp_path / "other.key")
    done = shimmer(command, *arguments, *using(keyed), "--key-file", other, code=1)
    assert f"worker {keyed.address} has another cluster key" in done.stderr


def test_a_key_on_one_side_only_is_named(key):
    with worker(QWEN, "--key-file", key) as locked, worker(QWEN) as unlocked:
        error = refusal("run", QWEN, "--tokens", ids(PROMPT), *using(locked))
        assert f"worker {locked.address} needs the cluster key" in error
        error = refusal("run", QWEN, "--tokens", ids(PROMPT), *using(unlocked), "--key-file", key)
        assert f"worker {unlocked.address} has no cluster key" in error
        wait_until(lambda: "it has no cluster key" in locked.log, "a refusal")
        wait_until(lambda: "this worker has none" in unlocked.log, "a refusal")


def test_refusals_do_not_flood_the_log(key, tmp_path):
    with worker(QWEN, "--key-file", key) as started:
        status(*using(started), "--key-file", new_key(tmp_path / "other.key"), code=1)
        assert started.log.count("refused a connection: it has another cluster key") == 1


def is_admitted(address, server_secret, own_secret):
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.linger = 0
        dealer.curve_serverkey = zmq.curve_public(z85.encode(server_secret))
        dealer.curve_secretkey = z85.encode(own_secret)
        dealer.curve_publickey = zmq.curve_public(z85.encode(own_secret))
        outcomes = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        with dealer.get_monitor_socket(outcomes) as monitor:
            dealer.connect(f"tcp://{address}")
            assert monitor.poll(30_000)
            event = int.from_bytes(monitor.recv_multipart()[0][:2], "little")
            dealer.disable_monitor()
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return False
        return wire.ask(dealer, wire.PING, {})[0] == wire.PONG


def test_knowing_the_workers_public_key_is_not_enough(key, keyed):
    server = derive(key, AS_WORKER)
    assert is_admitted(keyed.address, server, derive(key, AS_COORDINATOR))
    assert not is_admitted(keyed.address, server, bytes(range(32)))
    assert not is_admitted(keyed.address, server, server)


@contextlib.contextmanager
def relay(target):
    """An address that leads to `target`, and all the bytes that pass either way."""
    seen, others, stop = bytearray(), {}, threading.Event()

    def forward(listener):
        while not stop.is_set():
            for end in select.select([listener, *others], [], [], 0.05)[0]:
                if end is listener:
                    near, far = listener.accept()[0], socket.create_connection(target)
                    others.update({near: far, far: near})
                    continue
                with contextlib.suppress(OSError):
                    if data := end.recv(1 << 16):
                        seen.extend(data)
                        others[end].sendall(data)
                        continue
                del others[end]
                end.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=forward, args=[listener])
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}", seen
        finally:
            stop.set()
            thread.join()
            for end in others:
                end.close()


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_relay_sees_plaintext_only_without_a_key(encrypted, key, tmp_path):
    flags = ["--key-file", key] if encrypted else []
    with storing(tmp_path, 1, *flags) as [far], relay(far.endpoint) as (address, seen):
        shimmer("spread", QWEN, "--name", "a-secret-name", "--workers", address, *flags)
    weights = sorted(tmp_path.glob("0/*/bank-????"))[0].read_bytes()[4096:][:32]
    assert len(set(weights)) > 8
    for plaintext in b"a-secret-name", str(tmp_path).encode(), weights:
        assert (plaintext in seen) != encrypted


def test_a_local_workers_port_is_closed_to_others(tmp_path):
    with mid_answer(endless_model(tmp_path / "model")) as coordinator:
        [child] = (
            Path(f"/proc/{coordinator.pid}/task/{coordinator.pid}/children").read_text().split()
        )
        owned = {str(link.readlink()) for link in Path(f"/proc/{child}/fd").iterdir()}
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        [port] = {int(row[1][-4:], 16) for row in rows if f"socket:[{row[9]}]" in owned}
        [report] = status("--workers", f"127.0.0.1:{port}", code=1)["workers"]
        assert "needs the cluster key" in report["error"]


def test_beyond_loopback_needs_a_key_or_insecure(key):
    with network() as net:
        launcher = net.machine().launcher
        command = [*launcher, WORKER, "--model", QWEN, "--listen", "0.0.0.0"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
        assert done.returncode == 2
        assert all(word in done.stderr for word in ["shimmer key new", "--key-file", "--insecure"])
        for flags, warns in (["--insecure"], True), (["--key-file", key], False):
            with worker(QWEN, *flags, listen="0.0.0.0", launcher=launcher) as started:
                assert ("anyone who can reach" in started.log) == warns


def test_a_models_name_and_id_stay_in_the_store(tmp_path):
    bank = {1: 2, 2: 64, 3: 64, 4: 0, 5: 0, 6: 0, 7: 0, 8: 0.0, 9: 0.0}
    names = [b"../escaped", str(tmp_path / "escaped").encode(), b"..", b"\x1b[2J\xff\n"]
    with (
        storing(tmp_path / "stores", 1) as [started],
        zmq.Context() as context,
        context.socket(zmq.DEALER) as dealer,
    ):
        dealer.linger = 0
        dealer.connect(f"tcp://{started.address}")
        for number, name in enumerate(names):
            model = {1: wire.Fixed(2**64 - 1 - 256 * number), 2: wire.Fixed(1), 3: name, 4: [bank]}
            assert wire.ask(dealer, wire.CREATE, model)[0] == wire.DONE
        assert "\x1b" not in shimmer("status", *using(started)).stdout
        assert len(status(*using(started))["workers"][0]["drives"][0]["models"]) == len(names)
    made = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    models = {f"stores/0/{2**64 - 1 - 256 * number:x}/model" for number in range(len(names))}
    assert made == models | {"stores/0/shimmer-store.json"}


HOLDING = {1: wire.Fixed(1), 2: wire.Fixed(1), 3: b"name", 4: 1}
DRIVE = {1: wire.Fixed(1), 2: wire.Fixed(1), 3: b"/store", 4: 1, 6: [HOLDING]}
REPORT = {1: b"0.1.0", 2: wire.Fixed(1), 3: b"scalar", 4: 1, 5: 1, 7: [DRIVE]}
REPORTS = {
    "sane": {},
    "release": {1: b"x" * 5000},
    "threads": {4: 0},
    "cache": {5: 2**64 - 1},
    "drives": {7: [DRIVE] * 17},
    "path": {7: [DRIVE | {3: b"x" * 5000}]},
    "free": {7: [DRIVE | {4: 2**64 - 1}]},
    "held": {7: [DRIVE | {6: [HOLDING | {4: 2**63}] * 2}]},
}


@pytest.mark.parametrize("case", REPORTS)
def test_an_impossible_report_is_refused(case):
    def answer():
        while router.poll(30_000):
            peer, header, _ = router.recv_multipart()
            if header[4] >> 3 == wire.STATUS:
                router.send_multipart(
                    [peer, header[:4] + wire.encode({8: REPORT | REPORTS[case]}), b""]
                )
                return

    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        address = f"127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}"
        thread = threading.Thread(target=answer)
        thread.start()
        done = shimmer("status", "--workers", address, code=int(case != "sane"))
        thread.join()
    assert ("malformed reply" in done.stderr) == (case != "sane")


def test_a_server_takes_back_a_worker_that_once_came_without_its_key(key):
    body = {"prompt": PROMPT, "max_tokens": 2}
    with (
        worker(QWEN, "--key-file", key) as first,
        serve(QWEN, *using(first), "--key-file", key) as server,
    ):
        first.kill()
        with worker(QWEN, listen=first.address):
            reply = server.request("POST", "/v1/completions", body)
            if b"no cluster key" not in reply.body:  # The first may only notice the loss.
                reply = server.request("POST", "/v1/completions", body)
            assert reply.status == 503
            assert b"has no cluster key" in reply.body
        with worker(QWEN, "--key-file", key, listen=first.address):
            wait_until(lambda: server.request("POST", "/v1/completions", body).status == 200, "it")
