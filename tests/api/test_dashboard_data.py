"""The routes behind the dashboard, and what monitoring says of workers."""

import json

import pytest

from support.checkpoints import QWEN
from support.server import serve
from support.workers import ENDLESS_TOKENS, cluster, endless_model, using, wait_until, worker

KEY = {"x-api-key": "sesame"}
COMPLETION = {"prompt": [1, 2, 3], "max_tokens": 4, "temperature": 0}


def recent(server):
    return server.request("GET", "/dashboard/status").json()["recent"]


def test_the_page_is_public_and_its_data_are_not():
    with serve(QWEN, "--api-key", "sesame") as server:
        page = server.request("GET", "/")
        assert page.headers["Content-Type"] == "text/html; charset=utf-8"
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "unsafe" not in page.headers["Content-Security-Policy"]
        assert server.request("GET", "/assets/main.js").status == 200
        for path in ("/assets/", "/assets/files.h", "/assets/../dashboard/status"):
            assert server.request("GET", path).status == 404
        for path in ("/dashboard/status", "/dashboard/experts"):
            assert server.request("GET", path).status == 401
            assert server.request("GET", path, headers=KEY).status == 200


def test_the_figures_add_up_and_stand_still_while_idle():
    config = json.loads((QWEN / "config.json").read_text())
    with serve(QWEN, "--draft", "off") as server:
        assert recent(server) == {"prefill": None, "decode": None, "workers": [None]}
        assert server.request("POST", "/v1/completions", COMPLETION).status == 200
        before, metrics = recent(server), server.metrics()
        phases = [phase for phase in (before["prefill"], before["decode"]) if phase]
        assert sum(phase["tokens"] for phase in phases) == 6
        seconds = sum(part["seconds"] for phase in phases for part in phase["parts"])
        assert seconds == pytest.approx(metrics["busy_seconds_total"], rel=1e-4)
        for phase in phases:
            largest = max(phase["parts"], key=lambda part: part["seconds"])
            assert phase["bottleneck"] == largest["key"]
        assert before["workers"][0]["latency_s"] > 0

        def uses():
            return server.request("GET", "/dashboard/experts").json()["uses"]

        wait_until(lambda: sum(uses()[0]) == 6 * config["num_experts_per_tok"], "the counts")
        assert recent(server) == before


def test_health_tells_degraded_from_failing_and_recovers_unasked():
    with cluster(QWEN, 2) as (first, second), serve(QWEN, *using(first, second)) as server:

        def wait_for_health(code, word):
            def is_reached():
                reply = server.request("GET", "/health")
                return (reply.status, reply.json()) == (code, {"status": word})

            wait_until(is_reached, word)

        wait_for_health(200, "ok")
        first.kill()
        wait_for_health(200, "degraded")
        assert server.request("POST", "/v1/completions", COMPLETION).status == 200
        metrics = server.metrics()
        for name, expected in {"worker_up": [0, 1], "worker_failures_total": [1, 0]}.items():
            assert [metrics[name, each.address] for each in (first, second)] == expected

        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
        call["params"] = {"name": "cluster_status"}
        told = server.request("POST", "/mcp", call).json()["result"]["structuredContent"]
        down, up = told["workers"]
        assert (told["health"], down["up"], down["failures"]) == ("degraded", False, 1)
        assert first.address in down["fault"]
        replies = metrics["worker_replies_total", second.address]
        mean_s = metrics["worker_latency_seconds_total", second.address] / replies
        assert up["latency_s"] == pytest.approx(mean_s, abs=1e-6)

        second.kill()
        wait_for_health(503, "failing")
        with worker(QWEN, listen=first.address):
            wait_for_health(200, "degraded")


def test_an_answer_is_timed_apart_from_its_prompt(tmp_path):
    endless = {**COMPLETION, "max_tokens": ENDLESS_TOKENS, "ignore_eos": True}
    with (
        serve(endless_model(tmp_path / "model"), "--ctx", 2 * ENDLESS_TOKENS) as server,
        server.begin("/v1/completions", endless),
    ):
        wait_until(lambda: recent(server)["decode"], "a sample without the prompt")
        before = recent(server)
        wait_until(lambda: recent(server)["decode"] != before["decode"], "more of the answer")
        assert recent(server)["prefill"] == before["prefill"]
        assert before["prefill"]["tokens"] >= 3
