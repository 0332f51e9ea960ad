"""Several copies of every slice: making, keeping, restoring and removing them."""

import json
import shutil
from collections import Counter

import pytest

from support.checkpoints import DEEPSEEK, PROMPT, QWEN, copy, editing_json
from support.programs import shimmer
from support.runs import assert_same_bits, refusal, run
from support.stores import bank_files, flip_byte, holdings, read_index, spread, status
from support.workers import storing, using, worker

TWICE = ("--copies", 2)
RECORD_BYTES = [24576] * 4 + [8192]  # For the slices of one of QWEN's experts.


@pytest.fixture
def source(tmp_path):
    return copy(QWEN, tmp_path / "source")


def copy_counts(folder, workers):
    """On how many of these workers' stores the slices lie."""
    return set(Counter(each for i in workers for each in holdings(folder / str(i))).values())


def stored_files(folder):
    return {path: path.read_bytes() for store in folder.glob("?") for path in bank_files(store)}


def assert_runs(*flags, model=QWEN):
    assert_same_bits(run("tiny", *flags, tokens=PROMPT), run(model, tokens=PROMPT))


@pytest.mark.parametrize("model", [QWEN, DEEPSEEK], ids=["experts", "tables"])
def test_any_one_worker_of_four_can_be_absent(tmp_path, model):
    expected = run(model, tokens=PROMPT)
    with storing(tmp_path, 4) as workers:
        assert spread(model, workers, *TWICE) == 1
        assert copy_counts(tmp_path, range(4)) == {2}
        assert_same_bits(run("tiny", tokens=PROMPT), expected)
        for absent in workers:
            others = [each for each in workers if each is not absent]
            assert_same_bits(run("tiny", *using(*others), tokens=PROMPT), expected)
        # Given the checkpoint, the coordinator names no copy, and all must pick the same.
        assert_same_bits(run(model, *using(*workers), tokens=PROMPT), expected)
        assert spread("tiny", None) == 0


def test_copies_are_on_different_workers_and_not_just_drives(tmp_path):
    with (
        worker(None, "--store", tmp_path / "0", "--store", tmp_path / "1") as first,
        worker(None, "--store", tmp_path / "2", "--store", tmp_path / "3") as second,
    ):
        message = refusal("spread", QWEN, *using(first, second), "--copies", 3, code=2)
        assert "3 copies need 3 workers" in message
        assert status()["models"] == []
        spread(QWEN, [first, second], *TWICE)
        assert copy_counts(tmp_path, (0, 1)) == copy_counts(tmp_path, (2, 3)) == {1}
        assert_runs(*using(second))


def test_room_for_every_copy_is_checked_before_the_first_byte(tmp_path):
    spread(QWEN, None, name="whole")
    room = int(0.6 * status("whole")["workers"][0]["bytes"])
    with storing(tmp_path, 4, "--room", room) as workers:
        message = refusal("spread", QWEN, "--name", "tiny", *using(*workers[:3]), *TWICE)
        assert "2 copies of the experts take" in message
        assert not list(tmp_path.glob("?/*/model"))
        spread(QWEN, workers, *TWICE)
        assert all(each["bytes"] <= room for each in status("tiny")["workers"])
        assert spread("tiny", None) == 0


def test_the_count_changes_without_the_checkpoint(tmp_path, source):
    with storing(tmp_path, 3) as workers:
        spread(source, workers)
        shutil.rmtree(source)
        first = stored_files(tmp_path)
        assert spread("tiny", None, "--copies", 3) == pytest.approx(2 / 3, abs=0.01)
        assert_runs(*using(workers[2]))
        spread("tiny", None, *TWICE)
        assert copy_counts(tmp_path, range(3)) == {2}
        assert spread("tiny", None, "--copies", 1) == 0
        assert stored_files(tmp_path) == first
        assert len(list(tmp_path.glob("?/*/model"))) == 3
        assert_runs()


def test_workers_come_and_die_and_every_copy_is_kept(tmp_path, source):
    with storing(tmp_path, 4) as workers:
        spread(source, workers[:3], *TWICE)
        shutil.rmtree(source)
        assert spread("tiny", workers) < 0.5
        assert copy_counts(tmp_path, range(4)) == {2}
        workers[0].kill()
        report = status("tiny", *using(*workers[1:]), code=1)
        assert (report["copies"], report["least_copies"], report["missing_bytes"]) == (2, 1, 0)
        spread("tiny", workers[1:])
        assert copy_counts(tmp_path, (1, 2, 3)) == {2}
        assert "--copies 1" in refusal("spread", "tiny", *using(workers[1]), code=2)
        spread("tiny", [workers[1]], "--copies", 1)
        assert not list(tmp_path.glob("[23]/*/model"))
        assert_runs()


@pytest.mark.parametrize("then", [1, 2])
def test_an_interrupted_change_runs_and_can_be_finished_or_undone(tmp_path, source, then):
    with storing(tmp_path, 3) as workers:
        spread(source, workers, *TWICE)
        shutil.rmtree(source)
        obstacle = bank_files(tmp_path / "1")[1].with_suffix(".partial")
        obstacle.mkdir()
        assert "resumes" in refusal("spread", "tiny", "--copies", 1)
        obstacle.rmdir()
        assert_runs()
        spread("tiny", None, *(TWICE if then == 2 else ()))
        assert copy_counts(tmp_path, range(3)) == {then}
        assert len(list(tmp_path.glob("?/*/model"))) == 3 * then
        shimmer("verify", "tiny")


def damage_first_record(path):
    flip_byte(path, read_index(path).data_start)


def test_damage_to_either_copy_is_repaired_from_the_other(tmp_path, source):
    with storing(tmp_path, 3) as workers:
        spread(source, workers, *TWICE)
        shutil.rmtree(source)
        before, files = stored_files(tmp_path), bank_files(tmp_path / "1")
        assert files[0].parent != files[-1].parent
        damage_first_record(files[0])
        damage_first_record(files[-1])
        assert "2 damaged slices" in refusal("verify", "tiny")
        files[1].unlink()
        assert status("tiny", code=1)["least_copies"] == 1
        shimmer("verify", "tiny", "--repair")
        assert stored_files(tmp_path) == before
        shimmer("verify", "tiny")


def test_what_is_damaged_in_every_copy_comes_from_the_checkpoint(tmp_path, source):
    with storing(tmp_path, 2) as workers:
        spread(source, workers, *TWICE)
        before = stored_files(tmp_path)
        for path in before:
            damage_first_record(path)
        hidden = source.rename(tmp_path / "elsewhere")
        assert "only the checkpoint" in refusal("verify", "tiny", "--repair")
        hidden.rename(source)
        shimmer("verify", "tiny", "--repair")
        assert stored_files(tmp_path) == before


def damage_a_copy_of_every_slice(folder, count):
    """Within an expert, the damage alternates between the copies."""
    files = [path for i in range(count) for path in bank_files(folder / str(i))]
    seen = Counter()
    for path in files:
        index = read_index(path)
        offset = index.data_start
        for expert, part in index.slices:
            if seen[index.bank, expert, part] == (expert + part) % 2:
                flip_byte(path, offset)
            seen[index.bank, expert, part] += 1
            offset += RECORD_BYTES[part]
        assert offset == path.stat().st_size


@pytest.mark.parametrize("staying", [slice(0, 3), slice(2, 4)], ids=["growing", "replaced"])
def test_a_move_takes_a_damaged_slice_from_its_other_copy(tmp_path, source, staying):
    with storing(tmp_path, 4) as workers:
        spread(source, workers[:2], *TWICE)
        shutil.rmtree(source)
        damage_a_copy_of_every_slice(tmp_path, 2)
        assert "damaged slices" in refusal("verify", "tiny")
        spread("tiny", workers[staying])
        shimmer("verify", "tiny", "--repair")
        assert_runs()


def test_a_move_stops_at_a_slice_with_no_sound_copy(tmp_path, source):
    with storing(tmp_path, 4) as workers:
        spread(source, workers[:2], *TWICE)
        hidden = source.rename(tmp_path / "elsewhere")
        for path in stored_files(tmp_path):
            damage_first_record(path)
        assert "only the checkpoint" in refusal("spread", "tiny", *using(*workers[2:]))
        spread(hidden, workers[2:], "--repair")
        shimmer("verify", "tiny")


def test_lowering_the_count_keeps_the_sound_copy(tmp_path, source):
    with storing(tmp_path, 2) as workers:
        spread(source, workers, *TWICE)
        shutil.rmtree(source)
        damage_a_copy_of_every_slice(tmp_path, 2)
        spread("tiny", None, "--copies", 1)
        shimmer("verify", "tiny")
        assert_runs()


def test_a_wiped_store_gets_back_just_what_it_had(tmp_path, source):
    with storing(tmp_path, 4) as workers:
        spread(source, workers, *TWICE)
        shutil.rmtree(source)
        before = stored_files(tmp_path)
        workers[2].kill()
        shutil.rmtree(tmp_path / "2")
        with worker(None, "--store", tmp_path / "2", listen=workers[2].address):
            assert "verify tiny --repair" in refusal("verify", "tiny")
            shimmer("verify", "tiny", "--repair")
            assert stored_files(tmp_path) == before
            assert status("tiny")["least_copies"] == 2


@pytest.mark.parametrize("recorded", [True, False])
def test_a_model_is_listed_once_and_removed_whole(tmp_path, shimmer_home, recorded):
    with storing(tmp_path, 2) as workers:
        spread(QWEN, workers, *TWICE)
        assert [model["copies"] for model in status()["models"]] == [2]
        for each in status("tiny")["workers"]:
            (model,) = each["drives"][0]["models"]
            assert model["bytes"] >= each["bytes"]
        if not recorded:
            shutil.rmtree(shimmer_home / "models" / "tiny")
        shimmer("rm", "tiny", *using(*workers))
    assert not list(tmp_path.glob("?/*/"))


# As the first release wrote it.
RELEASED_RECORD = """{
  "format": 1,
  "name": "tiny",
  "source": "/models/tiny",
  "id": "eeebea9c3e168e75",
  "fingerprint": "6b41d2d6c264dd0b",
  "trunk_checksum": "f7d6d60f0ada0cc3",
  "complete": true,
  "workers": ["local/1"],
  "leaving": [],
  "shares": [
    {"drive": "c9c2a1806f488011", "share": 1, "group": 0}
  ],
  "banks": [
    {"experts": 4, "hidden": 32, "width": 544, "types": [2, 2, 2], "activation": 0, "limits": [0, 0], "table_rows": 0},
    {"experts": 4, "hidden": 32, "width": 544, "types": [2, 2, 2], "activation": 0, "limits": [0, 0], "table_rows": 0}
  ]
}
"""  # noqa: E501


def test_a_record_from_before_copies_opens_as_one_copy(shimmer_home):
    spread(QWEN, None)
    record = shimmer_home / "models" / "tiny" / "spread.json"
    record.write_text(RELEASED_RECORD)
    spread(QWEN, None)  # Stores the slices under that record's id.
    record.write_text(RELEASED_RECORD)
    assert_runs()
    report = status("tiny")
    assert (report["copies"], report["least_copies"]) == (1, 1)
    assert record.read_text() == RELEASED_RECORD
    spread(QWEN, None, "--local-workers", 2, *TWICE)
    assert json.loads(record.read_text())["id"] == json.loads(RELEASED_RECORD)["id"]
    assert_runs()


@pytest.mark.parametrize("fields", [{"copies": 0}, {"copies": 2}, {"copy_ids": ["1"]}], ids=str)
def test_a_record_whose_copies_make_no_sense_is_refused(shimmer_home, fields):
    record = shimmer_home / "models" / "tiny" / "spread.json"
    record.parent.mkdir(parents=True)
    record.write_text(RELEASED_RECORD)
    with editing_json(record) as edited:
        edited.update(fields)
    assert "out of range" in refusal("status", "tiny")
