"""Downloads over a network, and from a Hub, that misbehave."""

import email.utils
import json
import subprocess
import time

import pytest

from support.hub import Reply, corrupt, drop_after, hold_after, refuse
from support.hub_model import FILES, FIRST, MODEL, NEEDED, REPO, contents, pull, pull_error
from support.programs import SHIMMER

LAST = len(NEEDED[FIRST]) - 1


@pytest.fixture
def part(hub, shimmer_home):
    return shimmer_home / "hub" / REPO / hub.refs[REPO, "main"] / f"{FIRST}.part"


@pytest.fixture
def start_pull():
    started = []

    def start():
        pipe = subprocess.PIPE
        started.append(subprocess.Popen([SHIMMER, "pull", MODEL], stdout=pipe, stderr=pipe))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def wait_for_size(path, size):
    deadline = time.monotonic() + 30
    while not (path.exists() and path.stat().st_size == size):
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_token_goes_to_no_other_port_or_host(hub, monkeypatch, host):
    hub.token = "hf_secret"
    monkeypatch.setenv("HF_TOKEN", " hf_secret\n")
    hub.pages_url = hub.storage_url = hub.storage_url.replace("127.0.0.1", host)
    hub.fault("content", drop_after(100), name=FIRST)
    assert contents(pull()) == NEEDED
    elsewhere = [request for request in hub.requests if request.server == "storage"]
    assert {request.kind for request in elsewhere} == {"tree", "content"}
    assert not any("hf_secret" in str(request.headers) for request in elsewhere)


def test_the_token_goes_to_no_other_host_on_the_same_port(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    hub.pages_url = hub.storage_url = hub.url.replace("127.0.0.1", "localhost")
    pull()
    sent = {(r.headers["Host"].split(":")[0], "Authorization" in r.headers) for r in hub.requests}
    assert sent == {("127.0.0.1", True), ("localhost", False)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_token_file_is_read_however_it_was_saved(hub, tmp_path, encoding):
    hub.token = "hf_secret"
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf" / "token").write_bytes("hf_secret\r\n".encode(encoding))
    assert contents(pull()) == NEEDED


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HF_TOKEN", "hf_secret\r\nX-Other: 1"),
        ("HF_ENDPOINT", "not a url"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "soon"),
    ],
)
def test_a_bad_setting_is_named(hub, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    error = pull_error()
    assert variable in error and "hf_secret" not in error
    assert hub.requests == []


def test_a_private_or_missing_repository_says_what_to_do(hub, monkeypatch):
    assert "check the name" in pull_error(model="hf://acme/typo")
    hub.token = "hf_secret"
    assert "set HF_TOKEN" in pull_error()
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    error = pull_error()
    assert MODEL in error and "401" in error and "is valid" in error and "hf_wrong" not in error
    assert len(hub.requests) == 3


def test_a_gated_repository_says_so_and_works_once_opened(hub):
    masked = [{"type": "file", "path": FIRST, "lfs": {"oid": "*" * 64, "size": 1}}]
    hub.fault("tree", lambda _: Reply(body=json.dumps(masked).encode()))
    assert "accept its terms" in pull_error()
    hub.fault("resolve", refuse(403, X_Error_Code="GatedRepo"))
    assert "accept its terms" in pull_error()
    assert contents(pull()) == NEEDED


def test_no_network_says_what_to_do(hub):
    hub.stop()
    error = pull_error()
    assert f"cannot reach {hub.url.removeprefix('http://')}" in error
    assert "local folder" in error


@pytest.mark.parametrize("header", [{"Retry_After": "1"}, {"RateLimit": '"api";r=0;t=1'}])
def test_a_requested_wait_is_kept(hub, header):
    hub.fault("tree", refuse(429, **header))
    start = time.monotonic()
    assert contents(pull()) == NEEDED
    assert time.monotonic() - start >= 1


@pytest.mark.parametrize("as_date", [False, True])
def test_a_wait_of_hours_is_left_to_the_user(hub, as_date):
    wait = email.utils.formatdate(time.time() + 9000, usegmt=True) if as_date else "9000"
    hub.fault("revision", refuse(429, Retry_After=wait))
    assert "asks for a wait of 2 h" in pull_error()


def test_passing_failures_are_retried_at_every_step(hub):
    hub.fault("revision", refuse(500))
    hub.fault("tree", drop_after(20))
    hub.fault("resolve", refuse(502))
    hub.fault("content", refuse(503), name=FIRST)
    assert contents(pull()) == NEEDED


def test_a_lasting_failure_ends(hub):
    hub.fault("content", refuse(503, Retry_After="0"), name=FIRST, times=1000)
    assert "HTTP 503); try again later" in pull_error()
    assert len(hub.seen("content", FIRST)) == 9


def test_a_dropped_connection_resumes_where_it_broke(hub):
    hub.fault("content", drop_after(1000), name=FIRST, times=2)
    assert contents(pull()) == NEEDED
    assert hub.ranges(FIRST) == [f"bytes={start}-{LAST}" for start in (0, 1000, 2000)]


def test_a_stalled_connection_times_out_and_resumes(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    hub.fault("content", hold_after(1000), name=FIRST)
    assert contents(pull()) == NEEDED
    assert hub.ranges(FIRST)[-1] == f"bytes=1000-{LAST}"


def test_a_server_that_ignores_ranges_still_gives_the_right_file(hub):
    hub.serves_ranges = False
    hub.fault("content", drop_after(700_001), name=FIRST)
    assert contents(pull()) == NEEDED
    assert len(hub.ranges(FIRST)) == 2


def test_a_server_that_caps_ranges_is_asked_for_the_rest(hub):
    hub.max_range = 100_000
    assert contents(pull()) == NEEDED
    assert len(hub.ranges(FIRST)) == 15


@pytest.mark.parametrize("name", ["config.json", FIRST])
def test_a_wrong_checksum_is_refused_and_nothing_of_it_is_kept(hub, part, name):
    hub.fault("content", corrupt, name=name)
    assert f"{name}: what arrived has the checksum" in pull_error()
    assert not (part.parent / name).exists()
    assert contents(pull()) == NEEDED


@pytest.mark.parametrize(
    ("kind", "reply", "message"),
    [
        ("revision", Reply(body=b"<html>Sign in</html>"), "does not answer as the Hub does"),
        ("tree", Reply(body=b"{}"), "does not answer as the Hub does"),
        ("tree", Reply(body=b'[{"type": "file", "path": "a", "size": -1}]'), "no valid size"),
        ("tree", Reply(body=b"[]", headers={"Link": "<?again>; rel=next"}), "pages"),
        ("resolve", Reply(302, headers={"Location": "?again"}), "redirects more than"),
        ("resolve", Reply(302, headers={"Location": "file:///dev/null"}), "not an http"),
        ("content", Reply(body=b"<html>"), "offers 6 bytes"),
        ("content", Reply(206, b"x", {"Content-Range": "bytes 5-5/23"}), "sent the range"),
    ],
)
def test_nonsense_from_the_server_is_refused(hub, kind, reply, message):
    hub.fault(kind, lambda _: reply, times=10_000)
    assert message in pull_error()


def test_a_killed_download_resumes_at_its_commit(hub, part, start_pull):
    hub.fault("content", hold_after(600_000), name=FIRST)
    process = start_pull()
    wait_for_size(part, 600_000)
    process.kill()
    process.wait()
    assert not part.with_suffix("").exists()
    hub.publish(REPO, FILES | {FIRST: NEEDED[FIRST][::-1]})
    assert contents(pull()) == NEEDED
    assert hub.ranges(FIRST) == [f"bytes=0-{LAST}", f"bytes=600000-{LAST}"]


@pytest.mark.parametrize("size", [1000, LAST + 1, LAST + 2])
def test_a_damaged_part_is_fetched_again(part, size):
    part.parent.mkdir(parents=True)
    part.write_bytes(bytes(size))
    assert contents(pull()) == NEEDED


def test_two_processes_share_one_download(hub, part, start_pull):
    hub.fault("content", hold_after(600_000), name=FIRST)
    first = start_pull()
    wait_for_size(part, 600_000)
    second = start_pull()
    assert any(b"waiting for another process" in line for line in second.stderr)
    hub.release.set()
    assert (first.wait(30), second.wait(30)) == (0, 0)
    assert contents(part.parent) == NEEDED
    assert len(hub.ranges(FIRST)) == 1


def test_processes_that_start_together_fetch_each_file_once(hub, part, start_pull):
    processes = [start_pull() for _ in range(4)]
    assert [process.wait(30) for process in processes] == [0] * 4
    assert contents(part.parent) == NEEDED
    names = [request.name for request in hub.seen("content")]
    assert len(names) == len(set(names))
