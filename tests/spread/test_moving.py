"""Spreading again, after workers came or went, moves only what must move."""

import shutil

import pytest

from support.checkpoints import PROMPT, QWEN, copy, inflated, shards
from support.programs import shimmer
from support.runs import assert_same_bits, refusal, run
from support.stores import bank_files, flip_byte, holdings, spread, status
from support.workers import storing, using, worker


@pytest.fixture
def source(tmp_path):
    return copy(QWEN, tmp_path / "source")


def all_holdings(folder, count):
    return [holdings(folder / str(i)) for i in range(count)]


def test_the_same_workers_move_nothing(tmp_path):
    with storing(tmp_path, 3) as workers:
        assert spread(QWEN, workers) == 1
        before = all_holdings(tmp_path, 3)
        assert spread(QWEN, workers) == 0
        assert spread("tiny", None) == 0
    assert all_holdings(tmp_path, 3) == before


def test_a_new_worker_takes_from_the_others_when_the_source_is_gone(tmp_path, source):
    with storing(tmp_path, 4) as workers:
        spread(source, workers[:3])
        shutil.rmtree(source)
        before = all_holdings(tmp_path, 3)
        assert spread(source, workers) == pytest.approx(1 / 4, abs=0.03)
        assert_same_bits(run("tiny", tokens=PROMPT), run(QWEN, tokens=PROMPT))
    after = all_holdings(tmp_path, 4)
    assert sum(map(len, after)) == sum(map(len, before))


def test_nothing_moves_between_the_old_workers_when_one_joins(tmp_path):
    """With enough experts in a bank for its shares to be whole numbers of slices."""
    with storing(tmp_path, 4) as workers:
        spread(inflated(tmp_path / "model", experts=24, width=2304), workers[:3])
        before = all_holdings(tmp_path, 3)
        assert spread("tiny", workers) == pytest.approx(1 / 4, abs=0.005)
    assert all(now < then for now, then in zip(all_holdings(tmp_path, 3), before, strict=True))


def test_a_leaving_worker_hands_over_and_is_emptied(tmp_path, source):
    with storing(tmp_path, 3) as workers:
        spread(source, workers)
        shutil.rmtree(source)
        before = all_holdings(tmp_path, 3)
        assert spread("tiny", workers[:2]) == pytest.approx(1 / 3, abs=0.03)
        workers[2].kill()
        assert_same_bits(run("tiny", tokens=PROMPT), run(QWEN, tokens=PROMPT))
    after = all_holdings(tmp_path, 3)
    assert after[0] > before[0] and after[1] > before[1] and not after[2]


def test_a_dead_workers_slices_come_from_the_checkpoint(tmp_path, source):
    with storing(tmp_path, 3) as workers:
        spread(source, workers)
        workers[0].kill()
        hidden = source.rename(tmp_path / "elsewhere")
        before = all_holdings(tmp_path, 3)
        assert workers[0].address in refusal("spread", "tiny", *using(*workers[1:]))
        assert all_holdings(tmp_path, 3) == before
        assert len(status("tiny", code=1)["workers"]) == 3

        assert spread(hidden, workers[1:]) == pytest.approx(1 / 3, abs=0.03)
        assert_same_bits(run("tiny", tokens=PROMPT), run(QWEN, tokens=PROMPT))


def test_a_worker_under_a_new_name_is_not_emptied_as_a_leaver(tmp_path):
    with storing(tmp_path, 1) as (first,), worker(None, "--store", tmp_path / "0") as second:
        spread(QWEN, [first])
        assert spread("tiny", [second]) == 0
        shimmer("spread", "tiny", "--workers", second.address.replace("127.0.0.1", "localhost"))
        shimmer("verify", "tiny")
        assert "same store" in refusal("spread", "tiny", *using(first, second))


def test_local_workers_hand_over_to_remote_ones(tmp_path, source, shimmer_home):
    spread(source, None, "--local-workers", 2)
    shutil.rmtree(source)
    assert "2 local workers" in refusal("run", "tiny", "-p", "hi", "--local-workers", 1, code=2)
    with storing(tmp_path, 2) as workers:
        assert spread("tiny", workers) == 1
        assert_same_bits(run("tiny", tokens=PROMPT), run(QWEN, tokens=PROMPT))
    assert not holdings(shimmer_home / "stores" / "local-1")


def test_a_model_moves_after_its_source_became_another_revision(tmp_path, source):
    with storing(tmp_path, 2) as workers:
        spread(source, workers[:1])
        for path in shards(source):
            flip_byte(path, -1)
        assert "another model or revision" in refusal("spread", source, "--name", "tiny")
        assert spread("tiny", workers) == pytest.approx(1 / 2, abs=0.03)
        assert_same_bits(run("tiny", tokens=PROMPT), run(QWEN, tokens=PROMPT))


@pytest.mark.parametrize("bank", [0, 1])
@pytest.mark.parametrize("then", [(0, 1, 2), (0, 1), (2, 3), (3,)], ids=str)
def test_another_move_after_an_interrupted_one_loses_and_leaves_nothing(
    tmp_path, source, bank, then
):
    with storing(tmp_path, 4) as workers:
        spread(source, workers[:3])
        shutil.rmtree(source)
        n_slices = sum(map(len, all_holdings(tmp_path, 4)))
        obstacle = bank_files(tmp_path / "1")[bank].with_suffix(".partial")
        obstacle.mkdir()
        assert "resumes" in refusal("spread", "tiny", *using(*workers[:2]))
        obstacle.rmdir()
        expected = run(QWEN, tokens=PROMPT)
        assert_same_bits(run("tiny", tokens=PROMPT), expected)
        spread("tiny", [workers[i] for i in then])
        assert_same_bits(run("tiny", tokens=PROMPT), expected)
    assert sum(map(len, all_holdings(tmp_path, 4))) == n_slices
    assert not list(tmp_path.glob("*/*/*.partial"))
