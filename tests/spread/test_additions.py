"""A spread model gains its draft head and vision tower in place, and runs wherever that stops."""

import contextlib
import functools
import json
import shutil
import subprocess
import threading

import pytest

from support.checkpoints import DEEPSEEK, PROMPT, editing_json, shards, split_shard
from support.completions import NO_CACHE, complete
from support.heads import EXTRAS, draft, without
from support.hub import Hub
from support.programs import FIXTURES, SHIMMER, shimmer
from support.relay import Relay
from support.runs import assert_same_bits, refusal, run
from support.server import serve
from support.stores import bank_files, flip_byte, spread, status
from support.workers import PATIENCE_S, background, storing, using, worker

HY3 = FIXTURES / "hy_v3"
HEAD = "model.layers.3."
HEAD_SHARE = pytest.approx(1 / 3, abs=0.01)  # One of three banks.
ON = "--draft", "on"
PICTURE = "-p", "What is this?", "--image", DEEPSEEK / "image-small.png"


@pytest.fixture
def bare(tmp_path):
    return without(HY3, tmp_path / "bare", HEAD)


@pytest.fixture
def folder(shimmer_home):
    return shimmer_home / "models" / "tiny"


@functools.cache
def in_place():
    return run(HY3, *ON, tokens=PROMPT, n=8)


def assert_runs(has_head, name="tiny"):
    answer, expected = run(name, *ON, tokens=PROMPT, n=8), in_place()
    assert_same_bits(answer, expected)
    assert answer.report["drafted"] == has_head * expected.report["drafted"]
    assert expected.report["drafted"] > 0
    shimmer("verify", name)


def identities(paths):
    return [(path.stat().st_ino, path.stat().st_mtime_ns) for path in paths]


def test_both_extras_are_added_to_copies_and_nothing_is_rewritten(shimmer_home, folder, tmp_path):
    bare = without(DEEPSEEK, tmp_path / "bare", *EXTRAS)
    spread(bare, None, "--local-workers", 3, "--copies", 2)
    kept = [path for path in folder.iterdir() if path.name != "spread.json"]
    kept += shimmer_home.glob("stores/*/*/bank-*")
    before = identities(kept)
    assert 0 < spread(DEEPSEEK, None) < 0.5
    assert spread(DEEPSEEK, None) == 0
    assert identities(kept) == before
    assert status("tiny")["least_copies"] == 2

    spread(DEEPSEEK, None, name="fresh")
    assert_same_bits(run("tiny", *ON, *PICTURE), run("fresh", *ON, *PICTURE))
    cases = [{"position": len(PROMPT) - 1, "token": 9}]
    grown, fresh = (
        (draft(folder.parent / name, 128, PROMPT, cases, path), path.read_bytes())
        for name, path in [("tiny", tmp_path / "grown.f32"), ("fresh", tmp_path / "fresh.f32")]
    )
    assert grown == fresh

    shimmer("rm", "fresh")
    shimmer("rm", "tiny")
    assert not list(shimmer_home.glob("stores/*/*/*")) and not folder.exists()


def test_a_server_and_an_older_copy_of_the_record_go_on(bare, folder, tmp_path):
    with storing(tmp_path, 1) as workers:
        spread(bare, workers)
        shutil.copytree(folder, folder.parent / "older")
        with serve("tiny", *NO_CACHE) as server:
            before = complete(server, PROMPT)
            assert spread(HY3, None) == HEAD_SHARE
            assert complete(server, PROMPT) == before
        assert spread("older", None, name="older") == 0
        assert_runs(False, "older")
        assert_runs(True)


def test_the_head_moves_and_is_repaired(bare, folder, shimmer_home):
    spread(bare, None)
    store = shimmer_home / "stores" / "local-1"
    backup = shutil.copytree(store, shimmer_home / "backup")
    spread(HY3, None)
    shutil.rmtree(store)
    backup.rename(store)
    flip_byte(folder / "shimmer-drafter.safetensors", -1)
    message = refusal("verify", "tiny")
    assert "damaged trunk" in message and " 0 B of slices missing" not in message
    shimmer("verify", "tiny", "--repair")
    with editing_json(folder / "spread.json") as record:
        record["source"] = "/nowhere"
    spread("tiny", None, "--local-workers", 2)
    assert_runs(True)


def test_a_store_that_is_refilled_serves_an_older_record(bare, folder, shimmer_home):
    spread(bare, None)
    shutil.copytree(folder, folder.parent / "older")
    spread(HY3, None)
    shutil.rmtree(shimmer_home / "stores" / "local-1")
    (folder / "shimmer-drafter.safetensors").unlink()
    assert "shimmer-drafter.safetensors is missing" in refusal("run", "tiny", "--tokens", 1)
    shimmer("verify", "tiny", "--repair")
    assert_runs(False, "older")
    assert_runs(True)


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_drive_that_was_away_hides_no_head(order, bare, tmp_path):
    with worker(None, "--store", tmp_path / "a") as first:
        spread(bare, [first])
        stored = next(tmp_path.glob("a/*/model")).parent
        shutil.copytree(stored, tmp_path / "b" / stored.name)
        spread(HY3, None)
    stores = [each for name in order for each in ("--store", tmp_path / name)]
    with worker(None, *stores, listen=first.address):
        assert_runs(True)


class EarlierRelease(Relay):
    """Once it has the model's `id`, its worker is never asked to list added banks."""

    id = None

    def alter(self, data):
        return data.replace(self.id + b"\x10\1", self.id + b"\x10\0") if self.id else data


def test_a_worker_that_cannot_list_the_head_is_named_before_a_move(folder, tmp_path):
    with storing(tmp_path, 2) as (first, second), EarlierRelease(second) as earlier:
        spread(HY3, [first])
        record = (folder / "spread.json").read_text()
        earlier.id = int(json.loads(record)["id"], 16).to_bytes(8, "little")
        message = refusal("spread", "tiny", *using(earlier))
        assert earlier.address in message and "upgrade it" in message
        assert (folder / "spread.json").read_text() == record


def test_a_repair_keeps_a_tower_that_the_checkpoint_lacks(folder, tmp_path):
    bare = without(DEEPSEEK, tmp_path / "bare", *EXTRAS)
    with editing_json(bare / "config.json") as config:
        del config["vision_config"]
    spread(bare, None)
    spread(without(DEEPSEEK, tmp_path / "seeing", "mtp."), None)
    before = run("tiny", *PICTURE)
    flip_byte(folder / "model.safetensors", -1)
    spread(bare, None, "--repair")
    assert_same_bits(run("tiny", *PICTURE), before)
    flip_byte(folder / "shimmer-tower.safetensors", -1)
    assert "damaged trunk" in refusal("verify", "tiny")


@contextlib.contextmanager
def paused_addition(monkeypatch, tmp_path):
    """A `spread` from the Hub that has begun the head's bank, and a function that resumes it."""
    reached, resumed = threading.Event(), threading.Event()

    def pause(reply):
        if list(tmp_path.glob("*/*/bank-0002.partial")):
            reached.set()
            resumed.wait(PATIENCE_S)
        return reply

    with Hub() as hub:
        hub.publish("lab/tiny", HY3)
        hub.fault("content", pause, times=10_000)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with background(SHIMMER, "spread", "hf://lab/tiny", stderr=subprocess.DEVNULL) as process:
            try:
                assert reached.wait(PATIENCE_S)
                yield process, resumed.set
            finally:
                resumed.set()


def test_a_killed_addition_loses_nothing_and_resumes(bare, folder, monkeypatch, tmp_path):
    with contextlib.ExitStack() as stack:
        workers = stack.enter_context(storing(tmp_path, 1))
        spread(bare, workers)
        process, resume = stack.enter_context(paused_addition(monkeypatch, tmp_path))
        workers[0].kill()
        process.kill()
        process.wait()
        resume()
        stack.enter_context(worker(None, "--store", tmp_path / "0", listen=workers[0].address))
        assert_runs(False)
        assert "`shimmer spread tiny` resumes" in shimmer("status", "tiny").stdout
        with editing_json(folder / "spread.json") as record:
            source, record["source"] = record["source"], "/nowhere"
        assert "stays partly added" in shimmer("spread", "tiny").stderr
        with editing_json(folder / "spread.json") as record:
            record["source"] = source
        assert spread("tiny", None) == HEAD_SHARE
        assert not status("tiny")["adding"]
        assert_runs(True)
    added = json.loads(split_shard(folder / "shimmer-drafter.safetensors")[0])
    names = [name for path in shards(HY3) for name in json.loads(split_shard(path)[0])]
    assert set(added) == {n for n in names if n.startswith(HEAD) and ".experts." not in n}


def test_files_that_the_record_has_not_yet_taken_in_are_no_damage(folder, tmp_path):
    bare = without(DEEPSEEK, tmp_path / "bare", *EXTRAS)
    with editing_json(bare / "config.json") as config:
        del config["vision_config"]  # So the tower needs the checkpoint's config.
    spread(bare, None)
    record = folder / "spread.json"
    before = record.read_text()
    spread(DEEPSEEK, None)
    after = record.read_text()
    record.write_text(before)
    shimmer("verify", "tiny")
    assert_same_bits(run("tiny", *ON, tokens=PROMPT), run(DEEPSEEK, tokens=PROMPT))
    assert spread(DEEPSEEK, None) == 0
    assert record.read_text() == after
    flip_byte(folder / "shimmer-tower.safetensors", -1)
    assert "damaged trunk" in refusal("verify", "tiny")


def test_without_room_the_head_waits_until_slices_may_move(bare, tmp_path):
    with storing(tmp_path, 2) as workers:
        spread(bare, workers)
        held = [each["bytes"] for each in status("tiny")["workers"]]
        full = held.index(max(held))
        workers[full].kill()
        flags = "--store", tmp_path / str(full), "--room", int(1.2 * held[full])
        with worker(None, *flags, listen=workers[full].address):
            files = [*tmp_path.glob("?/*/bank-*"), *tmp_path.glob("?/*/model")]
            before = identities(files)
            warning = shimmer("spread", HY3, "--name", "tiny").stderr
            assert "stays without" in warning and workers[full].address in warning
            assert identities(files) == before and not status("tiny")["adding"]
            spread(HY3, workers)
            assert_runs(True)


def test_rm_and_status_tell_of_a_store_that_is_not_there(bare, tmp_path):
    with storing(tmp_path, 2) as workers:
        spread(bare, workers, "--copies", 2)
        workers[1].kill()
        with worker(None, "--store", tmp_path / "unmounted", listen=workers[1].address):
            shown = shimmer("status", "tiny", code=1)
            assert shown.stdout.count("none of the stores") == 1 and "not mounted" in shown.stderr
            assert status("tiny", code=1)["absent_stores"] == 1
            assert "`shimmer rm tiny --workers" in shimmer("rm", "tiny").stderr
    assert bank_files(tmp_path / "1") and not bank_files(tmp_path / "0")
    with worker(None, "--store", tmp_path / "1") as mounted:
        assert "warning" not in shimmer("rm", "tiny", *using(mounted)).stderr
    assert not bank_files(tmp_path / "1")
