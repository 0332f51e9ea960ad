"""What is downloaded, from which commit, and what the user sees."""

import contextlib
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from support.hub import Reply, refuse
from support.hub_model import (
    FILES,
    FIRST,
    INDEX,
    MODEL,
    NEEDED,
    REPO,
    SECOND,
    contents,
    fetch_groups,
    pull,
    pull_error,
)
from support.programs import SHIMMER, shimmer


def test_only_the_needed_files_come_from_a_paged_listing(hub, shimmer_home):
    folder = pull()
    assert folder == shimmer_home / "hub" / REPO / hub.refs[REPO, "main"]
    assert contents(folder) == NEEDED
    assert len(hub.seen("tree")) == 5


@pytest.mark.parametrize(
    ("groups", "names"),
    [
        (1, {"config.json", "generation_config.json"}),
        (2, {"tokenizer.json", "tiktoken.model", "tokenizer_config.json"}),
        (4, {"chat_template.jinja", "config.json", "tokenizer_config.json"}),
        (8, {INDEX, FIRST, SECOND}),
    ],
)
def test_a_command_gets_only_its_groups(groups, names):
    assert set(contents(fetch_groups(groups))) == names


def test_a_single_weights_file_needs_no_index(hub):
    files = {"config.json": b"{}", "model.safetensors": b"weights"}
    hub.publish(REPO, files | {"consolidated.safetensors": b"weights"})
    assert contents(pull()) == files


def test_small_files_are_checked_as_git_hashes_them(hub):
    blob = subprocess.check_output(["git", "hash-object", "--stdin"], input=NEEDED["config.json"])
    pin = json.loads((pull().parent / "pin-main.json").read_text())
    assert {"name": "config.json", "size": 23, "hash": blob.decode().strip()} in pin["files"]


def test_a_complete_model_needs_no_request(hub):
    folder = pull()
    hub.requests.clear()
    assert pull() == folder
    assert hub.requests == []


def test_a_deleted_or_cut_file_is_fetched_again(hub):
    folder = pull()
    (folder / "config.json").unlink()
    os.truncate(folder / SECOND, 10)
    hub.requests.clear()
    assert contents(pull()) == NEEDED
    assert {request.name for request in hub.requests} == {"config.json", SECOND}


def test_offline_mode_serves_what_is_here_and_asks_for_nothing(hub, monkeypatch):
    folder = fetch_groups(1)
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "True")
    assert fetch_groups(1) == folder
    assert "HF_HUB_OFFLINE" in pull_error()
    assert "HF_HUB_OFFLINE" in pull_error("--update")
    assert hub.requests == []


def test_the_pin_holds_until_an_update_which_fetches_only_changes(hub):
    fetch_groups(1)
    hub.publish(REPO, FILES | {SECOND: b"retrained"})
    old = pull()
    assert contents(old) == NEEDED
    hub.requests.clear()
    new = pull("--update")
    assert contents(new) == NEEDED | {SECOND: b"retrained"}
    assert [request.name for request in hub.seen("content")] == [SECOND]
    assert contents(old) == NEEDED
    assert pull() == new


def test_each_revision_has_its_own_pin(hub):
    commit = hub.publish(REPO, FILES | {"config.json": b"[]"}, branch="refs/pr/7")
    folder = pull(model=f"{MODEL}@refs/pr/7")
    assert (folder / "config.json").read_bytes() == b"[]"
    assert pull(model=f"{MODEL}@{commit}") == folder
    assert contents(pull()) == NEEDED
    assert "no such revision" in pull_error(model=f"{MODEL}@v9")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace('"commit": "', '"commit": "../'),
    ],
)
def test_an_unusable_pin_is_refused_and_an_update_mends_it(damage):
    pin = pull().parent / "pin-main.json"
    pin.write_text(damage(pin.read_text()))
    assert re.search(r"pin-main\.json.*pull --update", pull_error())
    assert contents(pull("--update")) == NEEDED


def test_a_repository_without_safetensors_is_refused_and_not_pinned(hub):
    hub.publish(REPO, {"config.json": b"{}", "pytorch_model.bin": b"pickle"})
    assert "safetensors" in pull_error()
    assert hub.seen("resolve") == []
    hub.publish(REPO, FILES)
    assert contents(pull()) == NEEDED


@pytest.mark.parametrize(
    "name",
    ["../escape.safetensors", "a/../../b.safetensors", "..", "a\nb.safetensors", "README.md"],
)
def test_names_from_the_server_cannot_leave_the_folder(hub, name, tmp_path):
    index = json.dumps({"weight_map": {"a": name}}).encode()
    hub.publish(REPO, {"config.json": b"{}", INDEX: index, name: b"outside"})
    assert "not a safetensors file at the top" in pull_error()
    written = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {"pin.lock", "pin-main.json", "config.json", INDEX}


def test_a_commit_id_from_the_server_cannot_leave_the_folder(hub, shimmer_home):
    hub.fault("revision", lambda _: Reply(body=b'{"sha": "../../.."}'))
    assert "not a commit id" in pull_error()
    assert not shimmer_home.exists()


def test_room_is_checked_before_the_first_byte(hub):
    weights = {"type": "file", "path": "model.safetensors", "lfs": {"oid": "0" * 64, "size": 2**44}}
    config = {"type": "file", "path": "config.json", "oid": "0" * 40, "size": 2}
    hub.fault("tree", lambda _: Reply(body=json.dumps([weights, config]).encode()))
    hub.fault("resolve", refuse(400), times=9)
    assert re.search(r"needs 17\.6 TB, but .* free.*SHIMMER_HOME", pull_error())
    assert hub.seen("resolve") == []


def test_progress_is_plain_in_a_pipe_and_absent_when_quiet(shimmer_home, monkeypatch):
    report = shimmer("pull", MODEL).stderr
    assert re.search(r"100%, 1\.57 MB of 1\.57 MB, [\d.]+ \w+/s", report)
    assert "\r" not in report and "\x1b" not in report
    monkeypatch.setenv("SHIMMER_HOME", str(shimmer_home / "other"))
    assert shimmer("pull", MODEL, "--quiet").stderr == ""


def test_progress_is_a_bar_on_a_terminal():
    screen, terminal = pty.openpty()
    done = subprocess.run(
        [SHIMMER, "pull", MODEL], stdout=subprocess.PIPE, stderr=terminal, check=True, timeout=60
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # How a terminal says that it has closed.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert b"\rdownload [====================] 100%" in shown
    assert Path(done.stdout.decode().strip()).is_dir()
