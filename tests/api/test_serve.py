"""`shimmer serve` itself: its guards, its monitoring, and how it starts and stops."""

import signal
import socket
import subprocess

import pytest

from support.checkpoints import QWEN, copy
from support.runs import refusal
from support.server import serve
from support.workers import ENDLESS_TOKENS, talking_model, using, worker

KEY = "s3cret"
PAGE = "http://localhost:3000"
COMPLETION = {"prompt": [1, 2, 3], "max_tokens": 4, "ignore_eos": True}
MESSAGE = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}


@pytest.fixture(scope="module")
def plain():
    with serve(QWEN, "--allow-host", "llm.example") as server:
        yield server


@pytest.fixture(scope="module")
def keyed():
    with serve(QWEN, "--allow-origin", PAGE, env={"SHIMMER_API_KEY": KEY}) as server:
        yield server


def status_with(server, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return server.request("GET", "/v1/models", headers=named).status


def test_it_listens_on_loopback_by_default(plain):
    assert plain.url.startswith("http://127.0.0.1:")


def test_it_listens_on_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    with serve(QWEN, "--host", "::1") as server:
        assert server.url.startswith("http://[::1]:")
        assert status_with(server) == 200


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--host", "0.0.0.0"], "--api-key"),
        (["--host", "::"], "--insecure"),
        (["--api-key", ""], "not empty"),
        (["--allow-origin", PAGE + "/"], "slash"),
        (["--allow-host", "llm.example:80"], "port"),
    ],
)
def test_unsafe_or_useless_settings_are_refused(flags, words, monkeypatch):
    monkeypatch.delenv("SHIMMER_API_KEY", raising=False)
    assert words in refusal("serve", QWEN, *flags, code=2)


@pytest.mark.parametrize("flags", [["--insecure"], ["--api-key", KEY]], ids=["insecure", "key"])
def test_a_key_or_an_opt_out_opens_every_address(flags):
    script = 'ip link set lo up && exec "$@"'
    alone = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"]
    if subprocess.run([*alone, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("cannot make a network namespace")
    with serve(QWEN, "--host", "0.0.0.0", *flags, launcher=alone) as server:
        assert server.url.startswith("http://0.0.0.0:")


def test_a_port_in_use_is_reported_before_the_model_is_looked_for(plain):
    assert "--port" in refusal("serve", "no-such-model", "--port", plain.address[1])


def test_the_key_comes_in_either_header(keyed):
    assert status_with(keyed, Authorization=f"Bearer {KEY}") == 200
    assert status_with(keyed, Authorization=f"bearer {KEY}") == 200
    assert status_with(keyed, x_api_key=KEY) == 200
    for wrong in ["", KEY[:-1], KEY + "x", KEY.upper()]:
        assert status_with(keyed, Authorization=f"Bearer {wrong}") == 401
        assert status_with(keyed, x_api_key=wrong) == 401


def test_only_health_needs_no_key(keyed):
    assert keyed.request("GET", "/health").json() == {"status": "ok"}
    for path in ["/metrics", "/nothing", "/health/../metrics", "/health%00"]:
        assert keyed.request("GET", path).json()["error"]["code"] == "invalid_api_key"
    assert keyed.request("POST", "/mcp", {}).status == 401
    error = keyed.request("POST", "/v1/messages", MESSAGE).json()["error"]
    assert error["type"] == "authentication_error"


def test_a_name_that_a_web_page_could_own_is_refused(plain, keyed):
    for host in ["localhost:1", "127.0.0.1", "[::1]:80", "LLM.example", socket.gethostname()]:
        assert status_with(plain, Host=host) == 200
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example", "[x]"]:
        assert status_with(plain, Host=host) == 403
    assert status_with(keyed, Host="other.example", x_api_key=KEY) == 200


def test_pages_of_other_origins_are_refused(plain):
    assert status_with(plain, Origin=plain.url) == 200
    for origin in ["null", PAGE, plain.url + "0", "http://other.example"]:
        assert status_with(plain, Origin=origin) == 403
    reply = plain.request("OPTIONS", "/v1/messages", headers={"Origin": PAGE})
    assert reply.json()["error"]["type"] == "permission_error"
    assert "Access-Control-Allow-Origin" not in reply.headers


def test_an_allowed_origin_gets_cors(keyed):
    preflight = keyed.request("OPTIONS", "/v1/chat/completions", headers={"Origin": PAGE})
    assert preflight.status == 204
    assert preflight.headers["Access-Control-Allow-Methods"] == "POST"
    assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    refused = keyed.request("GET", "/v1/models", headers={"Origin": PAGE})
    assert refused.status == 401
    for reply in (preflight, refused):
        assert reply.headers["Access-Control-Allow-Origin"] == PAGE
    assert status_with(keyed, Origin=PAGE + "0", x_api_key=KEY) == 403


def test_unknown_paths_and_methods_are_refused_in_the_apis_shape(plain):
    assert plain.request("GET", "/v1/v1/models").json()["error"]["code"] == "unknown_url"
    reply = plain.request("POST", "/v1/messages/batches", {})
    assert (reply.status, reply.json()["error"]["type"]) == (404, "not_found_error")
    reply = plain.request("PATCH", "/v1/messages")
    assert (reply.status, reply.headers["Allow"], reply.json()["type"]) == (405, "POST", "error")
    assert plain.request("POST", "/v1/messages?beta=true", MESSAGE).status == 200


def test_health_and_metrics_follow_a_worker_that_dies_and_returns(tmp_path):
    name = 'a "quoted\\" name'
    model = copy(QWEN, tmp_path / name)
    with worker(model) as first, serve(model, *using(first)) as server:
        assert server.request("POST", "/v1/completions", COMPLETION).status == 200
        metrics = server.metrics()
        assert metrics["model_info", name] == metrics["healthy"] == 1
        assert metrics["requests_total", "finished"] == metrics["first_token_seconds_count"] == 1
        assert (metrics["prompt_tokens_total"], metrics["output_tokens_total"]) == (3, 4)
        assert metrics["worker_cache_misses_total", first.address] > 0

        first.kill()
        reply = server.request("POST", "/v1/messages", {**MESSAGE, "stream": True})
        assert b"event: error" in reply.body
        assert first.address.encode() in reply.body
        assert server.request("GET", "/health").status == 503
        with worker(model, listen=first.address):
            assert server.request("POST", "/v1/messages", MESSAGE).status == 200
            assert server.request("GET", "/health").status == 200


def test_a_full_queue_says_so_and_a_signal_tells_everyone_why(tmp_path):
    model, endless = talking_model(tmp_path / "model"), {**MESSAGE, "max_tokens": ENDLESS_TOKENS}
    flags = "--parallel", 1, "--queue", 1, "--ctx", ENDLESS_TOKENS
    with worker(model) as slow, serve(model, *using(slow), *flags) as server:
        slow.process.send_signal(signal.SIGSTOP)
        with server.begin("/v1/messages", endless):
            server.wait_for_load(1)
            with server.begin("/v1/messages", MESSAGE):
                server.wait_for_load(1, 1)
                reply = server.request("POST", "/v1/messages", MESSAGE)
                assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
                assert reply.json()["error"]["type"] == "rate_limit_error"
        slow.process.send_signal(signal.SIGCONT)
        server.wait_for_load(0)
        assert server.metrics()["requests_total", "cancelled"] >= 1

        slow.process.send_signal(signal.SIGSTOP)
        with server.begin("/v1/messages", {**endless, "stream": True}) as link:
            server.wait_for_load(1)
            server.process.send_signal(signal.SIGINT)
            slow.process.send_signal(signal.SIGCONT)
            assert b"overloaded_error" in link.makefile("rb").read()
        assert server.process.wait(30) == 0
