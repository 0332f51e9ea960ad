"""The trunk on a small coordinator: quantised once, and streamed where it does not fit."""

import contextlib
import json
import os
import re
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

from bench.synthetic import Widths, write_model
from support.checkpoints import (
    FIXTURES,
    OLMOE,
    PROMPT,
    QWEN,
    SMALLEST,
    copy,
    editing_json,
    editing_tensors,
    shards,
)
from support.limits import enforced_limit, launcher_claiming, unsanitized
from support.programs import SHIMMER, shimmer
from support.runs import assert_same_bits, error_in, refusal, run
from support.stores import spread
from support.workers import PATIENCE_S, background, using, wait_until, worker

MB = 1_000_000
MAKING = "quantising the trunk"
STREAMING = "read from disk for every token"


def kept_files(home):
    return sorted(path for path in home.rglob("*") if path.suffix in (".q8", ".q4"))


def widen(folder, vocab):
    """Gives a small f32 model a large embedding and head, whose rows repeat with a new scale."""
    with editing_json(copy(SMALLEST, folder) / "config.json") as config:
        config.update(vocab_size=vocab, max_position_embeddings=1_000_000)
    (folder / "tokenizer.json").unlink()
    with editing_tensors(folder) as tensors:
        scales = np.linspace(1, 0.5, vocab, dtype=np.float32)[:, None]
        for name in ("model.embed_tokens.weight", "lm_head.weight"):
            tensors[name] = np.resize(tensors[name], (vocab, config["hidden_size"])) * scales
    return folder


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("small") / "model", Widths(512, 8, 2), 2, 2, "bf16")


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory):
    """160 MB of trunk in 40 layers, and 16 MB of embedding."""
    return write_model(tmp_path_factory.mktemp("deep") / "model", Widths(7680, 8, 2), 40, 2, "bf16")


# ---- Quantising ----


@pytest.mark.parametrize(("precision", "bits"), [("q8", 8), ("q4", 4)])
def test_error_is_that_of_rounding_to_so_many_bits(small_model, precision, bits):
    exact = run(small_model, "--precise", tokens=PROMPT, n=1).logits
    rounded = run(small_model, "--precise", "--trunk", precision, tokens=PROMPT, n=1).logits
    error = np.linalg.norm(rounded - exact) / np.linalg.norm(exact)
    # Normal weights in 2^bits steps over about four deviations: a uniform error of a step.
    one_matrix = 4 / 2**bits / 12**0.5
    assert one_matrix / 8 < error < one_matrix * 3


@pytest.mark.parametrize(
    ("family", "precision"), [("deepseek_v41", "q4"), ("kimi-k3", "q8"), ("kimi-k3", "q4")]
)
def test_same_bits_however_and_whenever_it_is_made(family, precision, shimmer_home):
    model, flags = FIXTURES / family, ["--trunk", precision]
    first = run(model, *flags, "--threads", 3, tokens=PROMPT)
    (kept,) = kept_files(shimmer_home)
    content = kept.read_bytes()
    later = run(model, *flags, "--local-workers", 2, "--chunk", 2, tokens=PROMPT)
    assert MAKING in first.stderr
    assert MAKING not in later.stderr
    assert_same_bits(later, first)
    kept.unlink()
    assert_same_bits(run(model, *flags, "--threads", 1, "--isa", "scalar", tokens=PROMPT), first)
    assert kept.read_bytes() == content


def test_a_trunk_that_would_not_shrink_is_left_alone(shimmer_home):
    """OLMoE's tiny rows are not whole blocks."""
    result = run(OLMOE, "--trunk", "q8", tokens=PROMPT)
    assert "--trunk q8 changes nothing" in result.stderr
    assert not kept_files(shimmer_home)
    assert_same_bits(result, run(OLMOE, tokens=PROMPT))


def test_nothing_is_quantised_unless_asked(small_model, shimmer_home):
    run(small_model, tokens=PROMPT)
    assert not kept_files(shimmer_home)
    assert "q8, q4" in refusal("run", small_model, "--tokens", 1, "--trunk", "q3", code=2)


def test_routers_and_embeddings_stay_as_stored_and_delicate_matrices_keep_8_bits(
    tmp_path, shimmer_home
):
    model = write_model(tmp_path / "model", Widths(2048, 8, 2), 1, 64, "bf16")
    run(model, "--trunk", "q4", tokens=[1], n=1)
    # Q, K and V narrow their input here, and O does not.
    attention, head = 64 * 2048 * (3 * 8.5 + 4.5) / 8, 1024 * 2048 * 8.5 / 8
    assert kept_files(shimmer_home)[0].stat().st_size == 4096 + attention + head


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "empty": (lambda path: os.truncate(path, 0), "is damaged"),
    "short": (lambda path: os.truncate(path, path.stat().st_size - 1), "is damaged"),
    "header": (lambda path: flip(path, 40), "is damaged"),
    "weight": (lambda path: flip(path, -1), "is damaged"),
    "version": (lambda path: flip(path, 8), "was made by another version"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_is_made_again(small_model, damage, shimmer_home):
    first = run(small_model, "--trunk", "q8", tokens=PROMPT)
    (kept,) = kept_files(shimmer_home)
    content = kept.read_bytes()
    harm, message = DAMAGE[damage]
    harm(kept)
    again = run(small_model, "--trunk", "q8", tokens=PROMPT)
    assert f"{kept} {message}" in again.stderr
    assert_same_bits(again, first)
    assert kept.read_bytes() == content


def test_an_edit_that_the_fingerprint_misses_is_not_served_stale(tmp_path, shimmer_home):
    model = write_model(tmp_path / "model", Widths(512, 8, 2), 1, 2, "bf16")
    before = run(model, "--trunk", "q8", tokens=PROMPT)
    with (model / "model.safetensors").open("r+b") as file:
        (size,) = struct.unpack("<Q", file.read(8))
        file.seek(json.loads(file.read(size))["lm_head.weight"]["data_offsets"][0], os.SEEK_CUR)
        file.write(bytes(2 * 512))
    after = run(model, "--trunk", "q8", tokens=PROMPT)
    assert len(kept_files(shimmer_home)) == 1
    assert before.logits[:, 0].all()
    assert not after.logits[:, 0].any()


def test_two_processes_at_once_make_it_once(deep_model, shimmer_home):
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: run(deep_model, "--trunk", "q8", tokens=[1], n=1), "ab"))
    assert sorted(MAKING in each.stderr for each in runs) == [False, True]
    assert_same_bits(*runs)
    assert not list(shimmer_home.rglob("*.partial"))


def test_a_full_disk_is_refused_with_the_numbers(small_model, shimmer_home):
    shimmer_home.mkdir()
    script = 'mount -t tmpfs -o size=1M none "$SHIMMER_HOME" && exec "$@"'
    launcher = [*launcher_claiming(1000 * MB), "sh", "-c", script, "sh"]
    message = refusal("run", small_model, "--tokens", 1, "--trunk", "q8", launcher=launcher)
    assert re.search(r"needs [\d.]+ MB of disk .* [\d.]+ MB is free", message)


def test_a_spread_model_keeps_it_in_its_folder_until_removed(small_model, shimmer_home):
    spread(small_model, [], "--local-workers", 2)
    result = run("tiny", "--trunk", "q4", tokens=PROMPT)
    assert kept_files(shimmer_home) == [shimmer_home / "models" / "tiny" / "trunk.q4"]
    shimmer("verify", "tiny")
    shimmer("rm", "tiny")
    assert not kept_files(shimmer_home)
    assert_same_bits(result, run(small_model, "--trunk", "q4", tokens=PROMPT))


def test_plan_counts_the_quantised_trunk(deep_model):
    def plan(*flags):
        small = ["--coordinator-ram", "160MB", "--ctx", 64, "--chunk", 1]
        return shimmer("plan", deep_model, *small, *flags).stdout

    assert re.search(r"--trunk\s+q8\s+makes\s+it\s+[\d.]+\s+MB,\s+which\s+fits", plan())
    assert "does not fit" not in plan("--trunk", "q8")


# ---- Streaming ----


def run_streamed(model, *flags):
    """Searches for a limit between being refused and fitting."""
    low, high = 0, 32 * MB
    while high - low > 1024:
        limit = (low + high) // 2
        try:
            result = run(model, *flags, tokens=PROMPT, launcher=launcher_claiming(limit))
        except AssertionError as failure:
            if "of memory available" not in str(failure):
                raise
            low = limit
        else:
            if STREAMING in result.stderr:
                return result
            high = limit
    pytest.fail("no limit makes the trunk stream")


@pytest.mark.parametrize("family", ["deepseek_v41", "deepseek_v4", "kimi-k3"])
def test_the_large_families_stream_with_the_same_bits(family):
    model = FIXTURES / family
    with worker(model) as started:
        flags = using(started)
        assert_same_bits(run_streamed(model, *flags), run(model, *flags, tokens=PROMPT))


@pytest.mark.parametrize("precision", ["stored", "q8"])
def test_the_user_is_told_the_cost_and_the_remedy(deep_model, precision):
    flags = ["--trunk", precision, "--chunk", 4]
    streamed = run(deep_model, *flags, tokens=PROMPT, launcher=launcher_claiming(153 * MB))
    assert re.search(
        rf"[\d.]+ MB is {STREAMING}, which takes [\d.]+ m?s at the measured [\d.]+ [MG]B/s\. "
        r"It needs [\d.]+ MB more memory.*--trunk q4 makes it [\d.]+ MB, which fits",
        streamed.stderr,
    )
    assert_same_bits(streamed, run(deep_model, *flags, tokens=PROMPT))


@unsanitized
@pytest.mark.parametrize("precision", ["stored", "q8"])
def test_it_is_not_killed_under_a_real_limit(deep_model, precision):
    with contextlib.ExitStack() as stack:
        try:
            launcher = stack.enter_context(enforced_limit(80 * MB))
        except OSError as error:
            pytest.skip(f"cannot make a memory cgroup: {error}")
        confined = run(deep_model, "--trunk", precision, tokens=PROMPT, launcher=launcher)
    assert STREAMING in confined.stderr
    assert_same_bits(confined, run(deep_model, "--trunk", precision, tokens=PROMPT))


def cached_bytes(path):
    command = ["fincore", "--bytes", "--noheadings", "--output", "RES", path]
    return int(subprocess.run(command, capture_output=True, check=True).stdout)


def uncache(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes(path) > 0:
        pytest.skip("this filesystem lives in memory")


@pytest.mark.parametrize("limit_mb", [80, 1000])
def test_the_page_cache_gets_neither_the_matrices_nor_the_embedding(deep_model, limit_mb):
    (path,) = shards(deep_model)
    uncache(path)
    run(deep_model, tokens=PROMPT, launcher=launcher_claiming(limit_mb * MB))
    assert cached_bytes(path) < 10 * MB  # The fingerprint's samples and the norms.


def test_dense_layers_stream_too(tmp_path):
    """They take the path of shared experts, which needs three matrices at once."""
    model = write_model(tmp_path / "model", Widths(1024, 8, 2), 2, 2, "f32")
    with editing_json(model / "config.json") as config:
        config.update(mlp_only_layers=[0], intermediate_size=8192)
    random = np.random.default_rng(1)
    shapes = {"gate": (8192, 1024), "up": (8192, 1024), "down": (1024, 8192)}
    dense = {
        f"model.layers.0.mlp.{name}_proj.weight": random.random(shape, np.float32) / 30 - 1 / 60
        for name, shape in shapes.items()
    }
    (model / "model.safetensors").rename(model / "model-00001-of-00002.safetensors")
    save_file(dense, path := model / "model-00002-of-00002.safetensors")
    uncache(path)
    streamed = run(model, tokens=PROMPT, launcher=launcher_claiming(80 * MB))
    assert STREAMING in streamed.stderr
    assert cached_bytes(path) < MB
    assert_same_bits(streamed, run(model, tokens=PROMPT))


def test_too_little_memory_is_refused_with_the_numbers():
    message = refusal("run", QWEN, "--tokens", 1, launcher=launcher_claiming(MB))
    assert re.search(r"of the 1(\.0+)? MB of memory available", message)


@pytest.mark.parametrize("limit_mb", [16, 1000], ids=["streamed", "mapped"])
def test_a_file_cut_short_under_it_ends_in_a_clear_error(tmp_path, limit_mb):
    theirs = widen(tmp_path / "theirs", 200_000)
    ours = copy(theirs, tmp_path / "ours")
    with worker(theirs) as started:
        command = [*launcher_claiming(limit_mb * MB), SHIMMER, "run", ours, *using(started)]
        command += ["--tokens", 7, "-n", 5000, "--ignore-eos"]
        log = tmp_path / "log"
        with log.open("w") as errors, background(*command, stderr=errors) as process:
            wait_until(lambda: "is ready" in log.read_text(), "the model")
            os.truncate(ours / "model.safetensors", 0)
            process.wait(PATIENCE_S)
    stderr = log.read_text()
    assert process.returncode == 1, stderr
    assert (STREAMING in stderr) == (limit_mb == 16)
    assert f"{ours}/model.safetensors was cut short" in error_in(stderr)
