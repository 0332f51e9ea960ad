"""Files that the Hugging Face tools have downloaded are used, and never touched."""

import shutil

import huggingface_hub
import pytest

from support.hub import content_id
from support.hub_model import FILES, FIRST, NEEDED, REPO, SECOND, contents, pull, pull_error


def fill_cache(cache, commit, files):
    root = cache / f"models--{REPO.replace('/', '--')}"
    snapshot = root / "snapshots" / commit
    for folder in (snapshot, root / "blobs", root / "refs"):
        folder.mkdir(parents=True)
    (root / "refs" / "main").write_text(commit)
    for name, content in files.items():
        (root / "blobs" / content_id(name, content)).write_bytes(content)
        (snapshot / name).symlink_to(f"../../blobs/{content_id(name, content)}")
    # The layout is right if its owner reads it.
    found = huggingface_hub.try_to_load_from_cache(REPO, "config.json", cache_dir=cache)
    assert found == str(snapshot / "config.json")
    return snapshot


def without(name):
    return {key: value for key, value in NEEDED.items() if key != name}


def stamps(folder):
    return {path: path.lstat().st_ctime_ns for path in folder.rglob("*")}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hf" / "hub"


@pytest.mark.parametrize(
    ("variable", "value", "place"),
    [
        ("HF_HUB_CACHE", "~/my cache", "my cache"),
        ("HF_HOME", "{home}/tools", "tools/hub"),
        ("XDG_CACHE_HOME", "{home}/xdg", "xdg/huggingface/hub"),
        ("HOME", "{home}", ".cache/huggingface/hub"),
    ],
)
def test_a_complete_cache_is_used_in_place(hub, tmp_path, monkeypatch, variable, value, place):
    monkeypatch.delenv("HF_HOME")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, value.format(home=tmp_path))
    snapshot = fill_cache(tmp_path / place, hub.refs[REPO, "main"], NEEDED)
    hub.publish(REPO, FILES | {FIRST: b"newer"})
    assert pull() == snapshot
    assert hub.seen("resolve") == []
    hub.requests.clear()
    assert pull() == snapshot
    assert hub.requests == []


def test_a_complete_cache_serves_without_the_hub(hub, cache, monkeypatch):
    snapshot = fill_cache(cache, hub.refs[REPO, "main"], NEEDED)
    hub.stop()
    assert pull() == snapshot
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert pull() == snapshot


def test_a_cache_that_lacks_a_shard_does_not_pass_for_complete(hub, cache):
    fill_cache(cache, hub.refs[REPO, "main"], without(SECOND))
    hub.stop()
    assert "cannot reach" in pull_error()


@pytest.mark.parametrize("missing", ["generation_config.json", SECOND])
def test_only_what_the_cache_lacks_is_downloaded(hub, cache, missing):
    fill_cache(cache, hub.refs[REPO, "main"], without(missing))
    before = stamps(cache)
    assert contents(pull()) == NEEDED
    assert [request.name for request in hub.seen("content")] == [missing]
    assert stamps(cache) == before
    shutil.rmtree(cache)
    assert contents(pull()) == NEEDED


def test_an_update_takes_unchanged_files_from_an_older_cached_commit(hub, cache):
    fill_cache(cache, hub.refs[REPO, "main"], NEEDED)
    retrained = {SECOND: NEEDED[SECOND][::-1]}
    hub.publish(REPO, FILES | retrained)
    assert contents(pull("--update")) == NEEDED | retrained
    assert [request.name for request in hub.seen("content")] == [SECOND]
