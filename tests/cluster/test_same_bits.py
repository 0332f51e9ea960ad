"""Logits depend on the model, the tokens and the precision, and on nothing else."""

import functools
from pathlib import Path

import numpy as np
import pytest

from support.checkpoints import MODELS, QWEN, VARIANTS, copy, name_of, reference
from support.programs import shimmer
from support.runs import assert_same_bits, ids, run
from support.workers import cluster, using, worker

HAS_AVX2 = {"avx2", "fma", "f16c"} <= set(Path("/proc/cpuinfo").read_text().split())

every_model = pytest.mark.parametrize("model", MODELS, ids=name_of)
both_modes = pytest.mark.parametrize("mode", [(), ("--precise",)], ids=["default", "precise"])


def answer(model, *flags):
    return run(model, *flags, tokens=reference(model)[0], n=8)


baseline = functools.cache(answer)


@every_model
@both_modes
@pytest.mark.parametrize(
    "flags",
    [
        pytest.param("--local-workers 2 --threads 1", marks=pytest.mark.repeats),
        "--local-workers 3 --chunk 7",
        pytest.param("--local-workers 5 --chunk 64", marks=pytest.mark.repeats),
        pytest.param("--threads 3 --chunk 33", marks=pytest.mark.repeats),
        pytest.param("--threads 7 --cache 0", marks=pytest.mark.repeats),
        "--cache 300K --chunk 2",
    ],
)
def test_workers_threads_chunks_and_cache(model, mode, flags):
    assert_same_bits(answer(model, *mode, *flags.split()), baseline(model, *mode))


@pytest.mark.skipif(not HAS_AVX2, reason="this CPU has no AVX2")
@every_model
@both_modes
def test_scalar_equals_the_fastest_set(model, mode):
    scalar, chosen = answer(model, *mode, "--isa", "scalar"), baseline(model, *mode)
    assert scalar.report["isa"] == "scalar"
    assert chosen.report["isa"] in ("avx2", "avxvnni", "avx512")
    assert_same_bits(scalar, chosen)


@pytest.mark.parametrize("fixture", MODELS + VARIANTS, ids=name_of)
@both_modes
def test_prefilled_equals_decoded(fixture, mode, tmp_path):
    model = copy(fixture, tmp_path / "model")
    decoded = run(model, *mode, "--seed", 1, tokens=[5], n=140, temp=1)
    prefilled = run(model, *mode, tokens=[5, *decoded.tokens[:-1]], n=0)
    np.testing.assert_array_equal(prefilled.logits.view("<u4"), decoded.logits.view("<u4"))


def test_a_prompt_cut_in_two_for_workers_with_warm_caches():
    """Perplexity's second window is the first prompt that follows cached experts."""
    tokens = [(7 * i) % 300 for i in range(200)] * 3
    command = "perplexity", QWEN, "--tokens", ids(tokens), "--ctx", 200, "--json"
    with cluster(QWEN, 2) as workers:
        assert shimmer(*command, *using(*workers)).stdout == shimmer(*command).stdout


@pytest.mark.repeats
@every_model
def test_one_to_five_workers_started_by_hand(model):
    with cluster(model, 5) as workers:
        for count in (1, 2, 3, 5):
            result = answer(model, *using(*workers[-count:]))
            assert_same_bits(result, baseline(model))
            listed = [entry["address"] for entry in result.report["workers"]]
            assert listed == [each.address for each in workers[-count:]]


@both_modes
def test_unlike_workers_in_either_order(mode):
    with (
        worker(QWEN, "--isa", "scalar", "--threads", 1, "--cache", 0) as slow,
        worker(QWEN, "--threads", 3, "--cache", "64M") as fast,
    ):
        for order in (using(slow, fast), using(fast, slow)):
            assert_same_bits(answer(QWEN, *mode, *order), baseline(QWEN, *mode))


def test_every_worker_gets_a_share():
    workers = answer(QWEN, "--local-workers", 3).report["workers"]
    assert [entry["bytes_read"] > 0 for entry in workers] == [True] * 3
