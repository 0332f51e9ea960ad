"""`shimmer plan` for described machines. Expected figures are worked out here from the shapes."""

import json
import shutil

import pytest

from support.checkpoints import DEEPSEEK, GRANITE, copy, shards, split_shard
from support.hub import Hub
from support.programs import shimmer, vendor_file
from support.runs import error_in
from support.workers import worker

# DeepSeek V4.1's experts in bf16, under next to no trunk.
HIDDEN, WIDTH, TOP_K, LAYERS = 5120, 2304, 6, 4
EXPERT_BYTES = 3 * HIDDEN * WIDTH * 2
CONFIG = {
    "model_type": "qwen3_moe",
    "torch_dtype": "bfloat16",
    "vocab_size": 1024,
    "hidden_size": HIDDEN,
    "moe_intermediate_size": WIDTH,
    "num_experts": 384,
    "num_experts_per_tok": TOP_K,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 1,
    "head_dim": 64,
}
COLD = ("--cache", 0, "--drive", "100MB", "--link", "100GbE")


@pytest.fixture
def wide(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    return tmp_path / "config.json"


def plan(*args):
    return json.loads(shimmer("plan", *args, "--json").stdout)


def column(report, key):
    return [each[key] for each in report["workers"]]


def test_the_sample_needs_no_model_and_writes_nothing(shimmer_home):
    text = " ".join(shimmer("plan").stdout.split())
    report = plan()
    weights = report["expert_bytes"] + report["coordinator"]["disk_bytes"]
    assert weights / 2 == pytest.approx(235e9, rel=0.005)
    assert column(report, "disk_bytes") == [report["expert_bytes"] / 4] * 4
    assert f"Predicted tok/s {report['decode_tok_s']:#.2g}" in text
    assert "The bottleneck" in text
    assert all(sentence in text for sentence in report["limits"].values())
    assert not shimmer_home.exists()


def test_slow_drives_set_the_speed(wide):
    alone = 100e6 / (LAYERS * TOP_K * EXPERT_BYTES)
    for count, least, most in [(1, 0.99, 1), (2, 1.98, 2), (4, 3.85, 4), (8, 7.2, 8)]:
        report = plan(wide, *COLD, "--machines", count)
        assert least <= report["decode_tok_s"] / alone <= most
        assert report["one_worker"]["decode_tok_s"] == pytest.approx(alone, rel=0.01)
        assert report["bottleneck"] == report["prefill_bottleneck"] == "drive"
        assert report["limits"] == {}
        # A chunk of 512 tokens reads nearly every expert, once. The last layer serves one token.
        chunk_s = ((LAYERS - 1) * 384 + TOP_K) * EXPERT_BYTES / (count * 100e6)
        assert report["prefill_tok_s"] == pytest.approx(512 / chunk_s, rel=0.01)


def test_two_drives_in_a_worker_count_as_two(wide):
    one, two = (plan(wide, *COLD, "--machines", 1, "--drive", d) for d in ["50MB", "50MB+50MB/s"])
    assert two["decode_tok_s"] / one["decode_tok_s"] == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(
    ("flags", "bottleneck", "limit"),
    [
        (("--link", "10Mbit"), "network", "link"),
        (("--bandwidth", "1GB", "--coordinator-bandwidth", "20GB"), "worker CPU", None),
        (("--coordinator-bandwidth", "50MB"), "trunk", "trunk"),
    ],
)
def test_the_bottleneck_is_what_was_made_slow(wide, flags, bottleneck, limit):
    report = plan(wide, "--cache", 0, *flags)
    assert report["bottleneck"] == bottleneck
    assert limit is None or limit in report["limits"]
    assert report["doubled"][bottleneck]["decode_tok_s"] > 1.3 * report["decode_tok_s"]


def test_a_trunk_larger_than_ram_is_streamed():
    roomy, tight = (plan("--coordinator-ram", ram, "--ctx", 4096) for ram in ["32G", "8G"])
    assert roomy["coordinator"]["streamed_bytes"] == 0
    assert tight["coordinator"]["ram_bytes"] <= 8 << 30
    assert tight["coordinator"]["streamed_bytes"] > 6e9
    assert tight["coordinator"]["context_bytes"] == 94 * 4096 * 2 * 4 * 128 * 2
    assert "streamed trunk" in tight["limits"]
    assert tight["bottleneck"] == "trunk"
    assert tight["decode_tok_s"] < 0.7 * roomy["decode_tok_s"]
    assert roomy["full_context_decode_tok_s"] < roomy["decode_tok_s"]


def test_narrow_experts_are_named(wide):
    wide.write_text(json.dumps(CONFIG | {"moe_intermediate_size": 256, "num_experts_per_tok": 8}))
    report = plan(wide, *COLD)
    assert "2 slices for 4 workers" in report["limits"]["narrow experts"]
    assert 3.1 < report["decode_tok_s"] / report["one_worker"]["decode_tok_s"] < 3.7


def test_hints_hide_the_link_behind_the_drives(wide):
    flags = (wide, "--cache", 0, "--drive", "5GB", "--link", "1GbE", "--machines", 8)
    hinted, plain = (plan(*flags, "--prefetch", mode) for mode in ["auto", "off"])
    drives_alone = 8 * 5e9 / (LAYERS * TOP_K * EXPERT_BYTES)
    assert 1.05 * plain["decode_tok_s"] < hinted["decode_tok_s"] < drives_alone


def test_an_unknown_quantisation_is_not_passed_over(wide):
    wide.write_text(json.dumps(CONFIG | {"quantization_config": {"quant_method": "awq"}}))
    assert "unquantised" in shimmer("plan", wide).stderr


def test_a_cache_saves_its_hits(wide):
    cold = plan(wide, *COLD, "--machines", 1)
    warm = plan(wide, *COLD, "--machines", 1, "--cache", cold["expert_bytes"] // 4)
    assert column(warm, "hit_rate") == [0.58]
    assert warm["decode_tok_s"] / cold["decode_tok_s"] == pytest.approx(1 / 0.42, rel=0.04)
    whole = plan(wide, *COLD, "--machines", 1, "--ram", "1T", "--cache", "500G")
    assert column(whole, "cache_bytes") == [cold["expert_bytes"]]
    assert whole["bottleneck"] == "worker CPU"


def test_tables_and_a_draft_head_take_disk_but_no_cache():
    report = plan(DEEPSEEK, "--machines", 1, "--cache", "1G")
    cached, stored = (column(report, key)[0] for key in ("cache_bytes", "disk_bytes"))
    assert report["expert_bytes"] <= cached < stored
    assert column(plan(DEEPSEEK, "--machines", 1, "--cache", cached), "hit_rate") == [1]
    text = shimmer("plan", DEEPSEEK).stdout
    assert all(f"B of {part}\n" in text for part in ("tables", "draft head", "vision tower"))


def test_lists_describe_unequal_workers(wide):
    report = plan(wide, "--drive", "4GB, 2GB,10MB", "--cache", 0)
    assert column(report, "share") == pytest.approx([2 / 3, 1 / 3, 0], abs=0.01)
    assert "idle workers" in report["limits"]
    report = plan(wide, "--room", "10GB,1TB")
    assert 9.9e9 < column(report, "disk_bytes")[0] <= 10e9
    assert sum(column(report, "disk_bytes")) == report["expert_bytes"]


def test_too_little_room_or_ram_is_an_error_with_the_numbers(wide):
    assert "109 GB" in error_in(shimmer("plan", wide, "--room", "1GB", code=1).stderr)
    assert "lower --ctx" in error_in(shimmer("plan", "--ctx", 1 << 20, code=1).stderr)


@pytest.mark.parametrize("link", ["2.5GbE", "2.5gbe", "2500Mbit/s", "2.5 Gbps", "2.5Gb", "294MB/s"])
def test_a_link_is_spelled_in_bits_or_bytes(link):
    assert plan(GRANITE, "--link", link)["link_bytes_per_s"] == pytest.approx(294e6, rel=0.002)


@pytest.mark.parametrize(
    "flags",
    [
        ("--link", "10G"),
        ("--link", "GbE"),
        ("--link", "1.2.3GbE"),
        ("--drive", "5"),
        ("--drive", "5GB,"),
        ("--drive", "5GB+"),
        ("--drive", "9" * 100),
        ("--drive", "+".join(["1GB"] * 17)),
        ("--drive", "1GB,2GB", "--machines", 3),
        ("--cores", "0"),
        ("--prefetch", "never"),
        ("--ram", "1M"),
        ("--cache", "64G", "--ram", "32G"),
        ("--cache", "-1"),
        ("--machines", 4, "--workers", "127.0.0.1:1"),
    ],
)
def test_a_bad_flag_is_named(flags):
    assert flags[0] in error_in(shimmer("plan", *flags, code=2).stderr)


def test_headers_and_config_give_the_checkpoints_sizes(tmp_path):
    stored = sum(len(split_shard(shard)[1]) for shard in shards(GRANITE))
    renamed = tmp_path / "some-config.json"
    renamed.write_text((GRANITE / "config.json").read_text(), "utf-16", newline="\r\n")
    partial = tmp_path / "partial"
    copy(GRANITE, partial)
    shards(partial)[0].unlink()
    bare = tmp_path / "bare"
    bare.mkdir()
    shutil.copy(GRANITE / "config.json", bare)
    for model in [GRANITE, renamed, partial, bare]:
        report = plan(model)
        assert report["sizes_from"] == ("headers" if model == GRANITE else "config")
        assert report["expert_bytes"] + report["coordinator"]["disk_bytes"] == stored


def test_a_vendors_config_gives_its_published_size():
    report = plan(vendor_file("models/qwen3-30b-a3b/config.json"))
    weights = report["expert_bytes"] + report["coordinator"]["disk_bytes"]
    assert weights / 2 == pytest.approx(30.5e9, rel=0.002)


def test_a_model_on_the_hub_is_not_downloaded(tmp_path, monkeypatch, shimmer_home):
    files = {path.name: path.read_bytes() for path in GRANITE.iterdir() if path.is_file()}
    with Hub() as hub:
        hub.publish("acme/granite", files)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("no_proxy", "*")
        for name in ["HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE"]:
            monkeypatch.delenv(name, raising=False)
        report = plan("hf://acme/granite")
    assert report | {"model": None} == plan(GRANITE) | {"model": None}
    assert not list(shimmer_home.rglob("*.safetensors*"))


def test_a_spread_model_is_measured_on_its_own_workers():
    before = plan(GRANITE, "--local-workers", 2, "--cache", 0)
    shimmer("spread", GRANITE, "--local-workers", 2, "--name", "tiny")
    after = plan("tiny")
    assert before["measured"]
    assert column(before, "address") == column(after, "address") == ["local/1", "local/2"]
    assert column(before, "hit_rate") == [0, 0]
    assert column(after, "hit_rate") == [1, 1]
    assert column(after, "disk_bytes") == column(before, "disk_bytes")
    described = plan("tiny", "--machines", 3)
    assert described | {"model": None} == plan(GRANITE, "--machines", 3) | {"model": None}


def test_a_worker_without_a_store_is_refused():
    with worker(GRANITE) as in_place:
        failed = shimmer("plan", GRANITE, "--workers", in_place.address, code=1)
    assert "--store" in error_in(failed.stderr)


def test_copies_multiply_the_disk_and_leave_the_speed(wide):
    one, two = plan(wide, *COLD), plan(wide, *COLD, "--copies", 2)
    assert (one["copies"], two["copies"]) == (1, 2)
    assert two["decode_tok_s"] == one["decode_tok_s"]
    for each in two["workers"]:
        assert each["disk_bytes"] == pytest.approx(LAYERS * 384 * EXPERT_BYTES / 2, rel=0.001)
    uneven = plan(wide, "--copies", 2, "--drive", "7GB,3GB,3GB,30MB")
    assert uneven["workers"][3]["disk_bytes"] == 0
    assert "2 copies of the experts take" in error_in(
        shimmer("plan", wide, "--copies", 2, "--room", "50GB", code=1).stderr
    )
    assert "need 2 workers" in shimmer("plan", wide, "--copies", 2, "--machines", 1, code=2).stderr
