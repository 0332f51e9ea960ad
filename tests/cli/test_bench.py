"""`shimmer bench`: its counts and its arithmetic. Speeds are judged in tests/bench."""

import json

import pytest

from support.checkpoints import GRANITE, QWEN, copy, inflated
from support.programs import shimmer
from support.runs import refusal

PARTS = ["trunk", "network", "drive", "compute", "waiting"]


def bench(model, *flags, prompt=16, n=12):
    done = shimmer("bench", model, "--prompt-tokens", prompt, "-n", n, "--json", *flags)
    return json.loads(done.stdout)


def total(phase, counter):
    return sum(worker[counter] for worker in phase["workers"])


def test_the_parts_add_up_to_the_time():
    report = bench(GRANITE, "--local-workers", 3, "--cache", 0)
    for name, tokens in [("prefill", 16), ("decode", 12)]:
        phase = report[name]
        whole = pytest.approx(phase["seconds"], rel=1e-4)
        assert report[f"{name}_tok_s"] == pytest.approx(tokens / phase["seconds"], rel=1e-4)
        assert min(phase[f"{part}_s"] for part in PARTS) >= 0
        assert sum(phase[f"{part}_s"] for part in PARTS) == whole
        assert phase[f"{phase['bottleneck']}_s"] == max(phase[f"{part}_s"] for part in PARTS)
        assert len(phase["workers"]) == 3
        for worker in phase["workers"]:
            assert worker["drive_s"] + worker["compute_s"] + worker["waiting_s"] == whole


def test_each_phase_counts_only_its_own_work():
    config = json.loads((QWEN / "config.json").read_text())
    layers = config["num_hidden_layers"]
    report = bench(QWEN, "--cache", 0, "--prefetch", "off", "--chunk", 32, prompt=64)
    assert report["prefill_chunks"] == 2
    assert total(report["prefill"], "cache_misses") <= 2 * layers * config["num_local_experts"]
    misses = 12 * layers * config["num_experts_per_tok"]
    (worker,) = report["decode"]["workers"]
    assert (worker["cache_misses"], worker["hit_rate"], worker["prefetched"]) == (misses, 0, 0)
    expert_bytes = 3 * 2 * config["hidden_size"] * config["moe_intermediate_size"]
    assert expert_bytes <= worker["bytes_read"] / misses <= expert_bytes + 3 * 2 * 4096


def test_a_warm_cache_reads_nothing():
    (worker,) = bench(QWEN, "--warm-up")["decode"]["workers"]
    assert (worker["hit_rate"], worker["bytes_read"], worker["drive_busy_share"]) == (1, 0, 0)


@pytest.mark.parametrize("mode", ["on", "auto"])
def test_hints_start_reads_early(mode):
    report = bench(GRANITE, "--cache", 0, "--prefetch", mode, n=100)
    assert total(report["decode"], "prefetched") > 0
    assert total(report["prefill"], "prefetched") == 0


def test_routing_varies_without_a_tokenizer(tmp_path):
    model = inflated(tmp_path / "model", width=128)
    (model / "tokenizer.json").unlink()
    one_token = total(bench(model, "--cache", 0, prompt=0, n=1)["decode"], "cache_misses")
    # A prompt of one chunk reads each expert that any of its tokens uses, once.
    assert total(bench(model, "--cache", 0, n=0)["prefill"], "cache_misses") > 3 * one_token


def test_the_table_names_the_bottleneck_and_each_worker():
    text = shimmer("bench", QWEN, "--local-workers", 2, "-n", 4, "--prompt-tokens", 8).stdout
    assert text.startswith("Prefill: ") and "\nDecode: " in text
    assert (text.count("Bottleneck: "), text.count("127.0.0.1:")) == (2, 4)


def test_a_phase_can_be_left_out():
    assert bench(QWEN, prompt=0)["prefill"] is None
    assert bench(QWEN, n=0)["decode_tok_s"] is None


def test_a_short_text_is_repeated_with_a_warning():
    done = shimmer("bench", QWEN, "-f", "-", "--json", stdin="a few words")
    assert "is repeated" in done.stderr
    assert json.loads(done.stdout)["decode"]["tokens"] == 64


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--prefetch", "maybe"], 2, "auto, on or off"),
        (["--prompt-tokens", 0, "-n", 0], 2, "both 0"),
        (["--ctx", 100], 2, "raise --ctx"),
        (["-f", "-"], 1, "holds no text"),
        (["-f", "absent.txt"], 1, "absent.txt"),
    ],
)
def test_refusals(flags, code, words):
    assert words in refusal("bench", QWEN, *flags, code=code)


def test_a_text_needs_a_tokenizer(tmp_path):
    model = copy(QWEN, tmp_path / "model")
    (model / "tokenizer.json").unlink()
    assert "tokenizer" in refusal("bench", model, "-f", "-", stdin="words")
