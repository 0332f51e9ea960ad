"""Whatever goes wrong while a model is spread or stored, the error is clear and nothing is lost."""

import contextlib
import json
import os
import subprocess
import threading

import pytest

from support.checkpoints import OLMOE, PROMPT, QWEN, copy, editing_json, shards, wordy
from support.hub import Hub
from support.programs import SHIMMER, shimmer
from support.runs import assert_same_bits, error_in, ids, refusal, run
from support.stores import bank_files, flip_byte, spread, status
from support.workers import PATIENCE_S, background, storing, using, worker

REPO = "lab/tiny"
BANK_READ_BYTES = 200_000  # Of OLMOE's reads, only those of a whole bank are longer.


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("HF_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Hub() as hub:
        hub.publish(REPO, {p.name: p.read_bytes() for p in OLMOE.iterdir() if p.is_file()})
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        yield hub


@contextlib.contextmanager
def paused_spread(hub, workers, *flags):
    """A `spread` from the Hub that has stored its first bank, and waits for the second's bytes.
    Gives the process and a function that lets it go on and returns its error."""
    reached, resumed, banks = threading.Event(), threading.Event(), []

    def pause(reply):
        if len(reply.body) > BANK_READ_BYTES:
            banks.append(reply)
            if len(banks) == 2:
                reached.set()
                resumed.wait(PATIENCE_S)
        return reply

    def go_on():
        resumed.set()
        stderr = process.communicate(timeout=PATIENCE_S)[1]
        assert process.returncode == 1
        return error_in(stderr)

    hub.fault("content", pause, times=1000)
    command = [SHIMMER, "spread", f"hf://{REPO}", *using(*workers), *flags]
    with background(*command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert reached.wait(PATIENCE_S)
            yield process, go_on
        finally:
            resumed.set()


def assert_whole(*flags):
    assert_same_bits(run("tiny", *flags, tokens=PROMPT), run(OLMOE, tokens=PROMPT))
    shimmer("verify", "tiny", *flags)


def test_a_model_is_streamed_from_the_hub_without_being_kept(hub, tmp_path, shimmer_home):
    with storing(tmp_path, 2) as workers:
        assert spread(f"hf://{REPO}", workers) == 1
        assert spread(OLMOE, workers) == 0  # The same model, wherever it comes from.
        hub.stop()
        assert_whole()
    kept = sum(path.stat().st_size for path in shimmer_home.rglob("*") if path.is_file())
    assert kept < shards(OLMOE)[0].stat().st_size / 3


def test_a_killed_spread_resumes_on_workers_with_room_for_40_percent_each(hub, tmp_path):
    spread(OLMOE, None, name="whole")
    room = int(0.4 * status("whole")["workers"][0]["bytes"])
    with storing(tmp_path, 3, "--room", room) as workers:
        with paused_spread(hub, workers) as (process, _):
            assert "another shimmer" in refusal("spread", "tiny")
            process.kill()
        assert "shimmer spread tiny" in refusal("run", "tiny", "--tokens", ids(PROMPT))
        assert "lack part" in refusal("run", OLMOE, "--tokens", ids(PROMPT), *using(*workers))
        assert spread("tiny", None) == pytest.approx(0.5, abs=0.01)
        assert_whole()


def test_two_copies_take_one_download_and_resume(hub, tmp_path):
    with storing(tmp_path, 3) as workers:
        with paused_spread(hub, workers, "--copies", 2) as (process, _):
            process.kill()
        hub.requests.clear()
        assert spread("tiny", None) == pytest.approx(0.5, abs=0.01)
        ranges = [each[6:].split("-") for each in hub.ranges(shards(OLMOE)[0].name) if each]
        assert sum(int(last) - int(first) > BANK_READ_BYTES for first, last in ranges) == 1
        assert status("tiny")["least_copies"] == 2
        assert_whole()


def test_a_worker_killed_during_spread_is_named_and_resumes(hub, tmp_path):
    with storing(tmp_path, 2) as workers:
        with paused_spread(hub, workers) as (_, go_on):
            workers[1].kill()
            message = go_on()
        assert workers[1].address in message and "resumes" in message
        with worker(None, "--store", tmp_path / "1", listen=workers[1].address):
            assert spread("tiny", None) <= 0.51
            assert_whole()


@pytest.fixture
def small_drive(tmp_path):
    folder = tmp_path / "drive"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True, check=False).returncode != 0:
        pytest.skip("mounting a small filesystem needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(drive, leaving):
    space = os.statvfs(drive)
    (drive / "filler").write_bytes(bytes(space.f_bavail * space.f_frsize - leaving))


def test_a_drive_that_fills_up_loses_nothing_and_resumes_inside_a_bank(hub, small_drive):
    with storing(small_drive, 1) as workers:
        with paused_spread(hub, workers) as (_, go_on):
            fill(small_drive, leaving=bank_files(small_drive / "0")[0].stat().st_size // 2)
            message = go_on()
        assert workers[0].address in message and "No space left" in message
        (small_drive / "filler").unlink()
        assert 0.2 < spread("tiny", None) < 0.35
        assert_whole()


def test_too_little_room_is_refused_before_the_first_byte(tmp_path, shimmer_home):
    with storing(tmp_path, 2, "--room", "100K") as workers:
        message = refusal("spread", OLMOE, "--name", "tiny", *using(*workers))
    assert "room for 205 kB" in message
    assert [path.name for path in (tmp_path / "0").iterdir()] == ["shimmer-store.json"]
    assert not (shimmer_home / "models" / "tiny").exists()


def test_no_room_for_the_trunk_is_refused(small_drive, monkeypatch):
    fill(small_drive, leaving=16384)
    monkeypatch.setenv("SHIMMER_HOME", str(small_drive))
    assert "the trunk needs" in refusal("spread", OLMOE)


def test_a_worker_with_another_model_is_refused_naming_both(tmp_path):
    with storing(tmp_path, 2) as workers:
        spread(OLMOE, workers[:1], name="wanted")
        spread(QWEN, workers[1:], name="other")
        message = refusal("run", "wanted", "--tokens", ids(PROMPT), *using(workers[1]))
    assert all(word in message for word in (workers[1].address, "wanted", "other"))


def test_a_name_is_not_reused_for_another_revision(tmp_path):
    revised = copy(OLMOE, tmp_path / "revised")
    flip_byte(shards(revised)[0], -1)
    spread(OLMOE, None)
    message = refusal("spread", revised, "--name", "tiny")
    assert str(OLMOE) in message and str(revised) in message
    assert_whole()


def test_a_worker_that_serves_in_place_cannot_store():
    with worker(OLMOE) as in_place:
        message = refusal("spread", OLMOE, *using(in_place))
    assert in_place.address in message and "--store" in message


DAMAGE = {
    "a record": lambda store: flip_byte(bank_files(store)[0], 5000),
    "the index": lambda store: flip_byte(bank_files(store)[0], 33),
    "a cut file": lambda store: os.truncate(bank_files(store)[1], 8192),
    "a lost file": lambda store: bank_files(store)[1].unlink(),
    "the description": lambda store: flip_byte(next(store.glob("*/model")), -1),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE.keys())
def test_damage_is_never_served_and_is_repaired(damage, shimmer_home):
    spread(OLMOE, None, "--local-workers", 2)
    damage(shimmer_home / "stores" / "local-2")
    message = refusal("run", "tiny", "--tokens", ids(range(64)), "--json")
    assert "verify --repair" in message or "spread" in message
    assert "--repair" in refusal("verify", "tiny")
    assert spread("tiny", None, "--repair") < 0.3
    assert_whole()


def test_a_damaged_trunk_is_found_and_repaired(shimmer_home):
    spread(OLMOE, None)
    flip_byte(shimmer_home / "models" / "tiny" / "model.safetensors", -1)
    assert "damaged trunk" in refusal("verify", "tiny")
    assert spread("tiny", None, "--repair") == 0
    assert_whole()


@pytest.mark.parametrize("same_header", [True, False])
def test_a_partial_trunk_is_resumed_only_if_it_has_the_same_header(
    same_header, shimmer_home, tmp_path
):
    spread(wordy(tmp_path / "model", 1_500_000), None)
    folder = shimmer_home / "models" / "tiny"
    with editing_json(folder / "spread.json") as record:
        checksum = record["trunk_checksum"]
        record.update(trunk_checksum="0", complete=False)
    partial = (folder / "model.safetensors").rename(folder / "model.partial")
    os.truncate(partial, 2**28 + 1)
    flip_byte(partial, 2**27)  # It stays if the first 256 MiB are not written again.
    if not same_header:
        flip_byte(partial, 20)
    spread("tiny", None)
    record = json.loads((folder / "spread.json").read_text())
    assert (record["trunk_checksum"] != checksum) == same_header


def test_files_of_a_later_format_are_refused_and_left_alone(shimmer_home):
    spread(OLMOE, None)
    store = shimmer_home / "stores" / "local-1"
    for path in store / "shimmer-store.json", shimmer_home / "models" / "tiny" / "spread.json":
        text = path.read_text()
        with editing_json(path) as record:
            record["format"] = 3
        assert "upgrade shimmer" in shimmer("spread", "tiny", code=1).stderr
        assert json.loads(path.read_text())["format"] == 3
        path.write_text(text)
    assert_whole()


def test_an_edited_record_works_as_people_save_it(shimmer_home):
    spread(OLMOE, None)
    path = shimmer_home / "models" / "tiny" / "spread.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_whole()


def test_a_checkpoint_kept_among_the_spread_models_is_not_overwritten(shimmer_home):
    source = copy(OLMOE, shimmer_home / "models" / "mine")
    assert "--name" in refusal("spread", source)
    assert shards(source)[0].read_bytes() == shards(OLMOE)[0].read_bytes()
    spread(source, None)
    assert_whole()


def test_rm_with_only_some_of_the_workers_removes_nothing(tmp_path):
    with storing(tmp_path, 2) as workers:
        spread(OLMOE, workers)
        assert "nothing was removed" in refusal("rm", "tiny", *using(workers[0]))
        assert_whole()
        shimmer("rm", "tiny", *using(*workers))
    assert not list(tmp_path.glob("*/*/bank-*"))


def test_rm_removes_slices_whose_description_is_lost(shimmer_home):
    spread(OLMOE, None)
    store = shimmer_home / "stores" / "local-1"
    next(store.glob("*/model")).unlink()
    shimmer("rm", "tiny")
    assert not bank_files(store)


def test_verify_does_not_pass_over_a_second_store_without_a_description(tmp_path):
    with worker(None, "--store", tmp_path / "0", "--store", tmp_path / "1") as both:
        spread(OLMOE, [both])
        flip_byte(next((tmp_path / "1").glob("*/model")), -1)
        flip_byte(bank_files(tmp_path / "1")[0], 5000)
        assert str(tmp_path / "1") in refusal("verify", "tiny")
        spread("tiny", None, "--repair")
        assert_whole()


def test_a_worker_with_another_spread_of_the_same_model_says_so(tmp_path):
    with storing(tmp_path, 1) as workers:
        spread(OLMOE, workers, name="earlier")
        spread(OLMOE, None)
        message = refusal("run", "tiny", "--tokens", ids(PROMPT), *using(*workers))
    assert "earlier" in message and "from another `shimmer spread`" in message
