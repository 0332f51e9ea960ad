"""A spread model gives the bits of its checkpoint, from stores that hold its own bytes."""

import contextlib
import json
import shutil
import struct

import numpy as np
import pytest
import xxhash

from support.checkpoints import (
    GRANITE,
    MODELS,
    OLMOE,
    PROMPT,
    QWEN,
    copy,
    inflated,
    name_of,
    shards,
    split_shard,
)
from support.programs import shimmer
from support.runs import assert_same_bits, ids, refusal, run
from support.stores import bank_files, holdings, read_index, shares, spread, status
from support.workers import storing, using, wait_until, worker


@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_logits_equal_those_in_place_on_any_number_of_workers(model):
    expected = [run(model, *mode, tokens=PROMPT) for mode in ([], ["--precise"])]
    for count in (1, 2, 3, 5):
        spread(model, None, "--local-workers", count)
        assert_same_bits(run("tiny", tokens=PROMPT), expected[0])
    assert_same_bits(run("tiny", "--precise", "--cache", 0, tokens=PROMPT), expected[1])


@pytest.mark.repeats
@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_room_in_the_ratio_4_2_1(model, tmp_path):
    spread(model, None, name="whole")
    unit = status("whole")["workers"][0]["bytes"] / 5.5
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(worker(None, "--store", tmp_path / str(n), "--room", int(n * unit)))
            for n in (4, 2, 1)
        ]
        spread(model, workers)
        held = [each["bytes"] for each in status("tiny")["workers"]]
        assert all(size <= n * unit for size, n in zip(held, (4, 2, 1), strict=True))
        assert_same_bits(run("tiny", tokens=PROMPT), run(model, tokens=PROMPT))


def test_the_source_may_be_deleted_and_text_still_works(tmp_path):
    source = copy(GRANITE, tmp_path / "my model")
    expected = run(source, "-p", "Hello there")
    with storing(tmp_path, 2) as workers:
        spread(source, workers)
        shutil.rmtree(source)
        answer = run("tiny", "-p", "Hello there")
    assert_same_bits(answer, expected)
    assert answer.report["text"] == expected.report["text"]


def tensor_bits(folder):
    tensors = {}
    for path in shards(folder):
        text, data = split_shard(path)
        for name, entry in json.loads(text).items():
            if name != "__metadata__":
                start, end = entry["data_offsets"]
                tensors[name] = np.frombuffer(data[start:end], "<u2").reshape(entry["shape"])
    return tensors


def test_a_store_holds_the_checkpoints_bytes_as_documented(tmp_path, shimmer_home):
    with storing(tmp_path, 3) as workers:
        spread(OLMOE, workers)
    tensors, seen = tensor_bits(OLMOE), 0
    for path in (path for i in range(3) for path in bank_files(tmp_path / str(i))):
        index = read_index(path)
        data = path.read_bytes()[index.data_start :]
        for (expert, part), checksum in zip(index.slices, index.checksums, strict=True):
            name = f"model.layers.{index.bank}.mlp.experts.{expert}.%s_proj.weight"
            rows = slice(128 * part, 128 * part + 128)
            planes = [tensors[name % "gate"][rows], tensors[name % "up"][rows]]
            planes.append(tensors[name % "down"][:, rows])
            seen += sum(plane.size for plane in planes)
            record = b"".join(p.tobytes() + bytes(-p.nbytes % 64) for p in planes)
            record += bytes(-len(record) % 4096)
            assert data.startswith(record)
            owner = struct.pack("<3I", index.bank, expert, part)
            assert checksum == xxhash.xxh3_64_intdigest(owner, xxhash.xxh3_64_intdigest(record)) | 1
            data = data[len(record) :]
        assert data == b""
    assert seen == sum(tensor.size for name, tensor in tensors.items() if ".experts." in name)
    trunk = tensor_bits(shimmer_home / "models" / "tiny")
    assert set(trunk) == {name for name in tensors if ".experts." not in name}
    assert all(np.array_equal(tensor, tensors[name]) for name, tensor in trunk.items())


def test_four_equal_workers_store_equal_shares(tmp_path):
    with storing(tmp_path, 4) as workers:
        spread(inflated(tmp_path / "model", experts=16, width=2304), workers)
        assert max(shares()) <= 0.27


def test_holes_stay_holes(tmp_path):
    model = inflated(tmp_path / "model")
    with storing(tmp_path, 2) as workers:
        spread(model, workers)
        assert_same_bits(run("tiny", tokens=PROMPT), run(model, tokens=PROMPT))
        shimmer("verify", "tiny")
    files = [path.stat() for path in bank_files(tmp_path / "0")]
    assert sum(file.st_size for file in files) > 250e6
    assert sum(file.st_blocks for file in files) * 512 < 1e6


def test_a_worker_uses_all_its_drives_in_any_order(tmp_path):
    drives = [tmp_path / "a", tmp_path / "b"]
    with worker(None, "--store", drives[0], "--store", drives[1]) as first:
        spread(QWEN, [first])
    assert holdings(drives[0]) and holdings(drives[1])
    assert not holdings(drives[0]) & holdings(drives[1])
    with worker(None, "--store", drives[1], "--store", drives[0]) as again:
        assert_same_bits(run("tiny", *using(again), tokens=PROMPT), run(QWEN, tokens=PROMPT))
        assert spread("tiny", [again]) == 0


def test_several_models_share_workers_and_are_removed_one_by_one(tmp_path):
    with storing(tmp_path, 2) as workers:
        spread(QWEN, workers, name="one")
        spread(QWEN, workers, name="twin")
        spread(OLMOE, workers, name="two")
        assert [model["name"] for model in status()["models"]] == ["one", "twin", "two"]
        run("one", tokens=PROMPT)
        shimmer("rm", "one")
        for name, model in ("twin", QWEN), ("two", OLMOE):
            assert_same_bits(run(name, tokens=PROMPT), run(model, tokens=PROMPT))
        drive = status(*using(workers[0]))["workers"][0]["drives"][0]
        assert sorted(model["name"] for model in drive["models"]) == ["twin", "two"]
    assert "'one'" in refusal("run", "one", "--tokens", ids(PROMPT))


def test_rm_keeps_everything_if_a_worker_is_down_unless_forced(tmp_path):
    with storing(tmp_path, 2) as workers:
        spread(QWEN, workers)
        workers[1].kill()
        assert [each["up"] for each in status("tiny", code=1)["workers"]] == [True, False]
        message = refusal("rm", "tiny")
        assert workers[1].address in message and "--force" in message
        assert bank_files(tmp_path / "0")
        shimmer("rm", "tiny", "--force")
    assert status()["models"] == [] and not bank_files(tmp_path / "0")
    with worker(None, "--store", tmp_path / "1") as back:
        shimmer("rm", "tiny", *using(back))
    assert not bank_files(tmp_path / "1")


def test_a_checkpoint_finds_its_spread_copy_on_workers(tmp_path):
    with storing(tmp_path, 2) as workers:
        spread(QWEN, workers)
        assert_same_bits(run(QWEN, *using(*workers), tokens=PROMPT), run(QWEN, tokens=PROMPT))


def test_prefill_reads_each_stored_slice_at_most_once(tmp_path):
    with storing(tmp_path, 2, "--cache", 0) as workers:
        spread(GRANITE, workers)
        stored = sum(each["bytes"] for each in status("tiny")["workers"])
        assert stored / 2 < run("tiny", tokens=list(range(64)), n=0).total("bytes_read") <= stored


def test_the_hot_set_is_remembered_across_a_restart(tmp_path):
    with storing(tmp_path, 1) as workers:
        spread(GRANITE, workers)
        assert run("tiny", tokens=PROMPT).total("cache_misses") > 0
    with storing(tmp_path, 1, "--verbose") as workers:
        run("tiny", *using(*workers), tokens=PROMPT[:1], n=0)
        wait_until(lambda: "the cache is warm" in workers[0].log, "the hot set")
        assert run("tiny", *using(*workers), tokens=PROMPT).total("cache_misses") == 0


def test_the_name_defaults_to_the_folders_and_wins_over_it(tmp_path):
    folder = copy(QWEN, tmp_path / "qwen")
    shimmer("spread", "qwen", cwd=tmp_path)
    shards(folder)[0].unlink()
    assert_same_bits(run("qwen", tokens=PROMPT, cwd=tmp_path), run(QWEN, tokens=PROMPT))


@pytest.mark.parametrize("name", ["../up", "a/b", ".hidden", "", "two words", "x" * 97])
def test_a_name_cannot_leave_the_home_folder(name, shimmer_home):
    assert "cannot name" in refusal("spread", QWEN, "--name", name, code=2)
    assert "cannot name" in refusal("rm", name, code=2)
    assert not shimmer_home.exists()
