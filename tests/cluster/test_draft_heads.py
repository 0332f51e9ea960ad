"""The models' own drafters at work: alone, spread, damaged, and beside what was stored without."""

import json

import numpy as np
import pytest

from support.checkpoints import DEEPSEEK, PROMPT, changed, editing_tensors, name_of, reference
from support.completions import NO_CACHE, all_at_once, complete, some_ids
from support.heads import EXTRAS, WITH_HEADS, draft, foreseeing, without
from support.limits import launcher_claiming
from support.programs import FIXTURES, shimmer
from support.runs import TOLERANCE, assert_same_bits, ids, refusal, run
from support.server import serve
from support.stores import bank_files, flip_byte, read_index, spread
from support.workers import using, worker

HY3 = FIXTURES / "hy_v3"
SCRIPT = list(range(100, 130))
ON = "--draft", "on"


@pytest.mark.parametrize("chunk", [128, 5])
def test_dspark_matches_the_vendors_code(chunk, tmp_path):
    cases = json.loads((DEEPSEEK / "dspark.json").read_text())["cases"]
    # From the last case back, each is a whole prompt, whose early rows the late layers skip.
    cases += cases[-2::-1]
    answers = draft(DEEPSEEK, chunk, reference(DEEPSEEK)[0], cases, tmp_path / "logits")
    assert [answer["drafts"] for answer in answers] == [case["drafts"] for case in cases]
    actual, expected = ([each["confidence"] for each in side] for side in (answers, cases))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE)


def last_draft(model, tokens, cases, path):
    """The answer to the last case, and the bytes of its logits."""
    answers = draft(model, 128, tokens, cases, path)
    logits = path.read_bytes()
    return answers[-1], logits[-(len(logits) // len(answers)) :]


def at(position):
    return {"position": position, "token": 9}


@pytest.mark.parametrize("model", WITH_HEADS, ids=name_of)
def test_a_head_drafts_the_same_after_a_state_file(model, tmp_path):
    tokens = some_ids(1, 50)
    resumed = last_draft(model, tokens, [at(39), "saved", at(42)], tmp_path / "resumed")
    assert resumed == last_draft(model, tokens, [at(42)], tmp_path / "fresh")


@pytest.mark.parametrize("model", WITH_HEADS[:2], ids=name_of)
@pytest.mark.parametrize(("kept", "n_new"), [(40, 5), (20, 0)], ids=["edited", "asked again"])
def test_a_head_drafts_the_same_after_a_cut(model, kept, n_new, tmp_path):
    first = some_ids(1, 50)
    second = first[: kept + (n_new == 0)] + some_ids(2, n_new)
    cases = [at(49), "=" + ids(first[:kept]), "=" + ids(second), at(len(second) - 1)]
    fresh = last_draft(model, second, cases[-1:], tmp_path / "fresh")
    assert last_draft(model, first, cases, tmp_path / "cut") == fresh


def test_a_heads_right_guesses_are_kept_and_its_wrong_ones_dropped(tmp_path):
    right = run(foreseeing(tmp_path / "right", SCRIPT), *ON, tokens=[7, SCRIPT[0]], n=25)
    assert (right.tokens, right.report["drafted"], right.report["accepted"]) == (
        SCRIPT[1:26],
        20,
        20,
    )
    model = foreseeing(tmp_path / "mixed", SCRIPT, misses=SCRIPT[3::4])
    mixed = run(model, *ON, tokens=[7, SCRIPT[0]], n=25)
    assert mixed.tokens == right.tokens
    assert mixed.report["drafted"] > mixed.report["accepted"] == 17


def test_a_head_drafts_for_every_stream_of_a_server(tmp_path):
    with serve(foreseeing(tmp_path / "model", SCRIPT), *ON, *NO_CACHE) as server:
        all_at_once(lambda first: complete(server, [7, first], 19), SCRIPT[:4])
        metrics = server.metrics()
    assert metrics["drafted_tokens_total"] == metrics["accepted_tokens_total"] == 4 * 15


@pytest.mark.parametrize("model", WITH_HEADS, ids=name_of)
def test_a_spread_head_drafts_as_it_does_in_place(model):
    spread(model, None, "--local-workers", 2)
    there, here = (run(each, *ON, tokens=PROMPT, n=12) for each in ("tiny", model))
    assert_same_bits(there, here)
    assert there.report["drafted"] == here.report["drafted"] > 12


@pytest.mark.parametrize("model", [HY3, DEEPSEEK], ids=name_of)
@pytest.mark.parametrize("flags", [("--chunk", 1), ("--chunk", 6), ("--ctx", len(PROMPT) + 8)])
def test_a_head_keeps_within_the_chunk_and_the_context(model, flags):
    on, off = (run(model, *flags, *mode, tokens=PROMPT, n=20) for mode in (ON, ()))
    assert_same_bits(on, off)


def test_damage_to_a_heads_experts_costs_only_its_drafts(shimmer_home):
    spread(HY3, None)
    path = bank_files(shimmer_home / "stores" / "local-1")[-1]
    for offset in range(read_index(path).data_start, path.stat().st_size, 4096):
        flip_byte(path, offset)
    damaged = run("tiny", *ON, tokens=PROMPT, n=8)
    assert_same_bits(damaged, run(HY3, tokens=PROMPT, n=8))
    assert damaged.stderr.count("without the model's own drafter") == 1
    assert "--repair" in refusal("verify", "tiny")


def test_a_head_that_fails_is_reported_once_and_leaves_the_drafts_to_lookup(tmp_path):
    with editing_tensors(foreseeing(tmp_path, [*SCRIPT[:4], SCRIPT[0]])) as tensors:
        tensors["model.layers.3.eh_proj.weight"][...] = np.nan
    answer = run(tmp_path, *ON, tokens=[*SCRIPT[:4], SCRIPT[0]], n=12)
    assert answer.stderr.count("without the model's own drafter") == 1
    assert answer.report["drafted"] == answer.report["accepted"] == 10


def test_a_wrong_config_for_the_head_is_a_warning(tmp_path):
    answer = run(changed(DEEPSEEK, tmp_path, {"dspark_target_layer_ids": [9]}), *ON, tokens=PROMPT)
    assert "drafter is left out" in answer.stderr and "dspark_target_layer_ids" in answer.stderr
    assert_same_bits(answer, run(DEEPSEEK, tokens=PROMPT))


def test_perplexity_has_no_use_for_the_head(tmp_path):
    model = changed(DEEPSEEK, tmp_path, {"dspark_target_layer_ids": [9]})
    assert "drafter" not in shimmer("perplexity", model, "--tokens", ids(PROMPT), *ON).stderr


@pytest.mark.parametrize("limit_mb", [200, 4000])
def test_a_head_is_left_out_if_no_guess_could_be_taken_back(limit_mb, tmp_path):
    model = changed(DEEPSEEK, tmp_path, {"sliding_window": 16384})
    launcher = launcher_claiming(limit_mb * 10**6)
    answer = run(model, *ON, "--verbose", tokens=PROMPT, launcher=launcher)
    assert ("no memory to check" in answer.stderr) == (limit_mb == 200)
    assert (answer.report["drafted"] == 0) == (limit_mb == 200)


def test_plan_counts_a_head_only_where_auto_would_load_it(tmp_path):
    def ram_bytes(n_stages, ram):
        changes = {"vocab_size": 2**20, "num_nextn_predict_layers": n_stages}  # A head of 68 MB.
        config = (changed(DEEPSEEK, tmp_path, changes) / "config.json").rename(tmp_path / "a.json")
        flags = "--machines", 1, "--coordinator-ram", ram, "--ctx", 64, "--json"
        return json.loads(shimmer("plan", config, *flags).stdout)["coordinator"]["ram_bytes"]

    assert ram_bytes(3, "500MB") == ram_bytes(0, "500MB")
    assert ram_bytes(3, "600MB") > ram_bytes(0, "600MB") + 68e6 * 0.9


def test_only_one_side_may_have_the_head(tmp_path):
    bare = without(DEEPSEEK, tmp_path / "bare", *EXTRAS)
    expected = run(DEEPSEEK, tokens=PROMPT)
    for here, there in (bare, DEEPSEEK), (DEEPSEEK, bare):
        with worker(there) as started:
            answer = run(here, *ON, *using(started), tokens=PROMPT)
        assert_same_bits(answer, expected)
        assert answer.report["drafted"] == 0


def test_a_spread_without_extras_keeps_its_slices_and_gains_them(shimmer_home, tmp_path):
    record = shimmer_home / "models" / "tiny" / "spread.json"
    picture = "-p", "What is this?", "--image", DEEPSEEK / "image-small.png"
    spread(without(DEEPSEEK, tmp_path / "bare", *EXTRAS), None)
    assert "shimmer spread CHECKPOINT" in refusal("run", "tiny", *picture)
    assert 0 < spread(DEEPSEEK, None) < 0.5
    assert json.loads(record.read_text())["format"] == 2
    assert_same_bits(run("tiny", *ON, *picture), run(DEEPSEEK, *picture))
    shimmer("verify", "tiny")

    spread(DEEPSEEK, None, name="whole")
    assert "lacks the drafter" in refusal("spread", tmp_path / "bare", "--name", "whole")


def test_an_interrupted_copy_of_the_tower_resumes_by_name(shimmer_home, tmp_path):
    spread(without(DEEPSEEK, tmp_path / "bare", *EXTRAS), None)
    partial = shimmer_home / "models" / "tiny" / "model.partial"
    partial.mkdir()
    assert "`shimmer spread tiny` resumes" in refusal("spread", DEEPSEEK, "--name", "tiny")
    partial.rmdir()
    partial.touch()
    spread("tiny", None)
    run("tiny", "-p", "What is this?", "--image", DEEPSEEK / "image-small.png")
    assert not partial.exists()


@pytest.mark.parametrize("model", [HY3, DEEPSEEK], ids=name_of)
@pytest.mark.parametrize(("writer", "reader"), [("on", "off"), ("off", "on")])
def test_a_saved_conversation_serves_with_the_head_and_without(model, writer, reader):
    first = some_ids(1, 60)
    second = first + run(model, tokens=first, n=1).tokens + some_ids(2, 20)
    with serve(model, "--draft", writer) as server:
        complete(server, first, 2)
    with serve(model, "--draft", reader) as server, serve(model, *NO_CACHE) as fresh:
        assert complete(server, second) == (complete(fresh, second)[0], len(first) + 1)
