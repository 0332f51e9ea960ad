"""The expert cache keeps to its budget, and the budget to the machine."""

import os
import re

import pytest

from support.checkpoints import GRANITE, PROMPT, inflated
from support.limits import launcher_claiming, unsanitized
from support.runs import assert_same_bits, run
from support.workers import using, worker

MB = 1_000_000
WIDE_PROMPT = range(3, 43)  # Enough to reach most of the inflated model's experts.


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    return inflated(tmp_path_factory.mktemp("inflated"))


def cache_warning(log):
    warning = re.search("warning: --cache.*", log)
    assert warning, log
    return warning[0]


def test_cache_as_large_as_ram_is_clamped_with_the_numbers():
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    result = run(GRANITE, "--cache", ram, tokens=PROMPT)
    assert len(set(re.findall(r"[\d.]+ [MGT]B", cache_warning(result.stderr)))) >= 2
    assert_same_bits(result, run(GRANITE, tokens=PROMPT))


@unsanitized
def test_cache_larger_than_the_cgroup_is_clamped_to_fit(large_model):
    with worker(large_model, "--cache", "1GB", launcher=launcher_claiming(256 * MB)) as confined:
        assert re.search(r"1(\.0+)? GB.* MB", cache_warning(confined.log))
        result = run(large_model, *using(confined), tokens=WIDE_PROMPT)
        assert result.total("bytes_read") > 300 * MB
        assert confined.peak_rss_bytes < 256 * MB


@unsanitized
@pytest.mark.parametrize("cache_mb", [0, 100])
def test_peak_memory_is_the_cache_plus_at_most_150_mb(large_model, cache_mb):
    with worker(large_model, "--cache", cache_mb * MB) as started:
        result = run(large_model, *using(started), tokens=WIDE_PROMPT)
        assert result.total("bytes_read") > 300 * MB
        assert started.peak_rss_bytes < (cache_mb + 150) * MB


def test_without_a_cache_every_expert_is_read():
    result = run(GRANITE, "--cache", 0, tokens=[5], n=10)
    uses = 10 * 2 * 3  # tokens, layers, experts a token
    assert result.total("cache_hits") == 0
    assert result.total("cache_misses") >= uses
    assert result.total("bytes_read") >= uses * 3 * 48 * 320 * 2


def test_warm_cache_reads_nothing_and_gives_the_same_bits():
    with worker(GRANITE, "--cache", "64M") as started:
        cold, warm = (run(GRANITE, *using(started), tokens=PROMPT) for _ in range(2))
    assert_same_bits(warm, cold)
    assert cold.total("bytes_read") > 0
    assert (warm.total("bytes_read"), warm.total("cache_misses")) == (0, 0)
    assert warm.total("cache_hits") > 0
