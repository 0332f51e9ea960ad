"""What a client may cost the server, tried on a probe that has small limits and no model."""

import contextlib
import http.client
import json
import os
import resource
import select
import socket
import struct
from pathlib import Path

import pytest

from support.programs import BUILD
from support.server import listening
from support.workers import wait_until

PROBE = BUILD / "tests" / "http_probe"
MIB = 1 << 20
PLACES = 24
GET = b"GET /open HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def probe():
    with listening(PROBE) as server:
        yield server


def wait_for_open(server, count):
    wait_until(lambda: server.request("GET", "/open").json() == count, f"{count} open exchanges")


def reply_on(link):
    response = http.client.HTTPResponse(link)
    response.begin()
    return response.status, json.loads(response.read())


def read_to_end(link):
    return b"".join(iter(lambda: link.recv(MIB), b""))


def head(size, extra=""):
    return (
        f"POST /json HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n{extra}\r\n".encode()
    )


@pytest.mark.parametrize("body", [{}, {"events": 1}], ids=["unanswered", "streaming"])
@pytest.mark.parametrize("reset", [False, True], ids=["close", "reset"])
def test_a_client_that_leaves_is_noticed(probe, body, reset):
    with probe.begin("/hold", body) as link:
        wait_for_open(probe, 1)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    wait_for_open(probe, 0)


def test_deadlines_end_the_idle_and_the_slow_but_not_those_who_wait(probe):
    with (
        probe.begin("/hold", {}),
        probe.begin("/hold", {"events": 0}) as stream,
        probe.connect() as slow,
        probe.connect() as idle,
    ):
        slow.sendall(b"GET /open HTTP/1.1\r\n")
        for _ in range(300):
            if select.select([slow], [], [], 0.1)[0]:
                break
            slow.sendall(b"X: y\r\n")
        assert reply_on(slow)[0] == 408
        assert idle.recv(1) == b""
        assert b": keep-alive\n\n" in stream.recv(MIB)
        assert probe.request("GET", "/open").json() == 2
    wait_for_open(probe, 0)


@pytest.mark.parametrize("kib", [12 << 10, 20 << 10], ids=["stalled", "too-far-behind"])
def test_a_reader_that_does_not_read_is_dropped(probe, kib):
    with probe.begin("/hold", {"events": kib}) as link:
        select.select([link], [], [], 30)
        wait_for_open(probe, 0)
        assert len(read_to_end(link)) < kib << 10


def test_requests_may_be_pipelined(probe):
    with probe.connect() as link:
        stream = b'{"events": 2, "end": 1}'
        link.sendall(GET + head(len(stream)).replace(b"/json", b"/hold") + stream)
        link.sendall(GET.replace(b"GET", b"HEAD") + head(2, "Connection: close\r\n") + b"{}")
        replies = read_to_end(link).split(b"HTTP/1.1 200 OK")[1:]
    assert [reply.count(b"event: piece") for reply in replies] == [0, 2, 0, 0]
    assert replies[2].endswith(b"\r\n\r\n")


def test_a_stream_to_an_old_client_ends_by_closing(probe):
    body = b'{"events": 2, "end": 1}'
    with probe.connect() as link:
        link.sendall(b"POST /hold HTTP/1.0\r\nConnection: keep-alive\r\n")
        link.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        reply = read_to_end(link)
    assert reply.count(b"event: piece") == 2
    assert b"Content-Length" not in reply


def test_a_body_may_wait_for_leave_or_come_in_chunks(probe):
    with probe.connect() as link:
        link.sendall(head(8, "Expect: 100-continue\r\n"))
        assert link.recv(100).startswith(b"HTTP/1.1 100")
        link.sendall(b'{"a": 1}')
        assert reply_on(link) == (200, 1)
    assert probe.request("POST", "/json", iter([b'{"a"', b": 1}"])).json() == 1


def test_the_limit_on_a_body_is_exact(probe):
    assert probe.request("POST", "/json", b"{}".ljust(8 * MIB)).status == 200
    reply = probe.request("POST", "/json", b"{}".ljust(8 * MIB + 1))
    assert reply.status == 413
    assert "8 MiB" in reply.json()["error"]["message"]


REFUSED = {
    "announced-body": (head(1 << 40), 413),
    "expected-body": (head(1 << 40, "Expect: 100-continue\r\n"), 413),
    "negative-length": (head(-1), 400),
    "long-header": (head(0, f"X: {'y' * 70_000}\r\n"), 400),
    "not-http": (b"hello\r\n\r\n", 400),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_parsed_is_refused_in_json(probe, case):
    sent, expected = REFUSED[case]
    with probe.connect() as link:
        link.sendall(sent)
        status, body = reply_on(link)
    assert (status, body["type"]) == (expected, "error")


def test_large_requests_share_a_budget(probe):
    body = {"pad": "x" * (7 * MIB)}
    with probe.begin("/hold", body), probe.begin("/hold", body):
        wait_for_open(probe, 2)
        assert probe.request("POST", "/json", body).status == 503
    wait_for_open(probe, 0)
    assert probe.request("POST", "/json", body).status == 200


BAD_JSON = {
    "empty": (b"", 400, "empty"),
    "cut": (b'{"a": [1', 400, "cut short"),
    "list": (b"[]", 400, "object"),
    "latin-1": (b'{"a": "caf\xe9"}', 400, "UTF-8"),
    "quotes": (b"{'a': 1}", 400, "single quotes"),
    "deep": (b'{"a":' + b"[" * 100_000, 400, "128 levels"),
    "many-values": (b'{"a":[' + b"1," * (1 << 21) + b"1]}", 413, "values"),
    "many-objects": (b'{"a":[' + b"{}," * (1 << 18) + b"1]}", 413, "objects"),
}


@pytest.mark.parametrize("case", BAD_JSON)
def test_bad_json_is_refused(probe, case):
    body, status, words = BAD_JSON[case]
    reply = probe.request("POST", "/json", body)
    assert reply.status == status
    assert words in reply.json()["error"]["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_may_be_a_file_as_it_was_saved(probe, encoding):
    text = '{\r\n"a": "é \\" it\'s /, \\\\",\r\n"b": 2\r\n}\r\n'
    assert probe.request("POST", "/json", text.encode(encoding)).json() == 2


def test_clients_beyond_the_last_place_wait_for_one():
    with listening(PROBE) as server, contextlib.ExitStack() as stack:
        held = [stack.enter_context(server.begin("/hold", {})) for _ in range(PLACES)]
        late = stack.enter_context(server.connect())
        late.sendall(GET)
        assert not select.select([late], [], [], 0.3)[0]
        held[0].close()
        assert reply_on(late) == (200, PLACES - 1)


def test_running_out_of_descriptors_neither_spins_nor_lasts():
    def cpu_ticks():
        fields = Path(f"/proc/{pid}/stat").read_text().split()
        return int(fields[13]) + int(fields[14])

    with listening(PROBE) as server:
        pid = server.process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        in_use = len(os.listdir(f"/proc/{pid}/fd"))
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (in_use, limits[1]))
        with server.connect() as link:
            link.sendall(GET)
            before = cpu_ticks()
            assert not select.select([link], [], [], 0.5)[0]
            assert cpu_ticks() - before < 10
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
            assert reply_on(link) == (200, 0)
