"""V4.1 as a GGUF, with the files in which llama.cpp keeps its vision tower and DSpark."""

import json
import shutil

import numpy as np
import pytest

from support import gguf_files as gg
from support.checkpoints import DEEPSEEK, PROMPT, reference
from support.gguf_files import DSPARK, GGUF, TOWER
from support.heads import draft
from support.programs import shimmer
from support.runs import TOLERANCE, assert_same_bits, refusal, run
from support.stores import spread
from support.vision import FACTS, PLACEHOLDER
from support.workers import using, worker

MAIN = GGUF / "deepseek_v41.gguf"
ON = "--draft", "on"
# A GGUF has the real model's limit on an image's tokens, so it gets the picture already fitted.
IMAGE = "--image", DEEPSEEK / "image-boxed.png"
ASKED = [0, 40, PLACEHOLDER, 41]


def folder_of(folder, *files):
    folder.mkdir(exist_ok=True)
    for file in files:
        (folder / file.name).symlink_to(file)
    return folder


def look(model):
    return run(model, *ON, *IMAGE, tokens=ASKED, n=8)


def why_blind(model):
    return refusal("run", model, "-p", "What is it?", *IMAGE)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return folder_of(tmp_path_factory.mktemp("whole"), MAIN, TOWER, DSPARK)


@pytest.fixture(scope="module")
def seen(whole):
    return look(whole)


@pytest.fixture(scope="module")
def plain():
    return run(MAIN, tokens=PROMPT)


def assert_has_both(model, seen):
    answer = look(model)
    assert_same_bits(answer, seen)
    assert answer.report["drafted"] == seen.report["drafted"] > 0


def test_image_logits_are_the_vendors(whole):
    start, end = FACTS["span_start"], FACTS["span_start"] + FACTS["span_length"]
    tokens = FACTS["tokens"][: start + 1] + FACTS["tokens"][end:]
    logits = run(whole, "--precise", *IMAGE, tokens=tokens, n=1).logits
    expected = np.fromfile(DEEPSEEK / "image-logits.f32", "<f4").reshape(-1, FACTS["vocab"])
    np.testing.assert_allclose(logits, expected, rtol=0, atol=TOLERANCE)
    print(f"largest error: {np.abs(logits - expected).max():.1e}")


def test_drafts_are_the_vendors(whole, tmp_path):
    cases = json.loads((DEEPSEEK / "dspark.json").read_text())["cases"]
    answers = draft(whole / MAIN.name, 128, reference(DEEPSEEK)[0], cases, tmp_path / "logits")
    assert [answer["drafts"] for answer in answers] == [case["drafts"] for case in cases]
    actual, expected = ([each["confidence"] for each in side] for side in (answers, cases))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE)
    print(f"largest error: {np.abs(np.subtract(actual, expected)).max():.1e}")


def test_they_are_found_above_split_parts_whatever_their_names(seen, tmp_path):
    gg.save_split(gg.load(MAIN), tmp_path / "BF16", "Tiny")
    shutil.copy(TOWER, tmp_path / "eyes.gguf")
    shutil.copy(DSPARK, tmp_path / "small.gguf")
    assert_has_both(tmp_path / "BF16", seen)
    assert "mmproj-*.gguf; put that beside" in why_blind(folder_of(tmp_path / "unsplit", MAIN))


def test_the_most_exact_sound_tower_is_chosen(seen, tmp_path):
    folder = folder_of(tmp_path / "model", MAIN, TOWER, DSPARK)
    halved, wide = gg.load(TOWER), gg.load(TOWER)
    for name, tensor in halved.tensors.items():
        values = 2 * gg.values_of(tensor)
        wide.tensors[name] = gg.tensor_of(values)
        if tensor.type == gg.TYPE_BF16:
            tensor.type, tensor.data = gg.TYPE_F16, values.astype("<f2").tobytes()
    gg.save(halved, folder / "a-F16.gguf")
    path = gg.save(wide, folder / "z-F32.gguf")
    assert not np.array_equal(look(folder).logits[:20], seen.logits[:20])
    path.write_bytes(path.read_bytes()[:-100])
    assert_has_both(folder, seen)


def with_key(key, kind, value):
    return lambda model: model.keys.update({key: (kind, value)})


def with_tensor(name, tensor):
    return lambda model: model.tensors.update({name: tensor})


def without(name):
    return lambda model: model.tensors.pop(name)


ONE = gg.tensor_of(np.ones(1))
# For each, what is done to the tower and to DSpark, and the words that then explain their absence.
FLAWS = {
    "foreign": (
        (with_key("clip.projector_type", gg.STRING, "qwen3vl_merger"), "projector_type"),
        (with_key("dflash.hyper_connection.single_pass", gg.BOOL, False), "single_pass"),
    ),
    "other size": (
        (with_key("clip.vision.projection_dim", gg.U32, 128), "projection_dim"),
        (with_key("dflash.attention.sliding_window", gg.U32, 8), "sliding_window"),
    ),
    "wrong key": (
        (with_key("clip.vision.patch_size", gg.STRING, "wide"), "patch_size"),
        (with_key("dflash.target_layers", gg.U32, [99]), "target_layer"),
    ),
    "no tensor": (
        (without("v.blk.1.ffn_up.weight"), "ffn_up"),
        (without("blk.2.ffn_up_exps.weight"), "ffn_up_exps"),
    ),
    "odd tensor": (
        (with_tensor("v.mm.1.bias", ONE), "twice"),
        (with_tensor("novel.weight", ONE), "novel.weight"),
    ),
}


def assert_costs_only_the_extras(folder, plain, tower_words, dspark_words):
    answer = run(folder, *ON, tokens=PROMPT)
    assert_same_bits(answer, plain)
    assert DSPARK.name in answer.stderr and dspark_words in answer.stderr
    message = why_blind(folder)
    assert TOWER.name in message and tower_words in message


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flawed_file_costs_only_its_extra(flaw, plain, tmp_path):
    folder = folder_of(tmp_path / "model", MAIN)
    for file, (change, _) in zip((TOWER, DSPARK), FLAWS[flaw], strict=True):
        model = gg.load(file)
        change(model)
        gg.save(model, folder / file.name)
    assert_costs_only_the_extras(folder, plain, *(words for _, words in FLAWS[flaw]))


@pytest.mark.parametrize("end", [100, -100], ids=["in the header", "in the weights"])
def test_a_truncated_file_costs_only_its_extra(end, plain, tmp_path):
    folder = folder_of(tmp_path / "model", MAIN)
    for file in TOWER, DSPARK:
        (folder / file.name).write_bytes(file.read_bytes()[:end])
    assert_costs_only_the_extras(folder, plain, "is truncated", "is truncated")
    assert shimmer("spread", folder, "--name", "tiny").stderr.count("is truncated") == 2


def test_a_model_without_the_routers_image_bias_says_so(tmp_path):
    model = gg.load(MAIN)
    model.tensors = {name: each for name, each in model.tensors.items() if "_vl" not in name}
    folder = folder_of(tmp_path / "model", TOWER)
    assert "exp_probs_b_vl" in why_blind(gg.save(model, folder / "model.gguf"))


def test_another_model_ignores_them_even_if_it_is_named_like_one(tmp_path):
    folder = folder_of(tmp_path / "model", TOWER, DSPARK)
    shutil.copy(GGUF / "olmoe.gguf", folder / "olmoe-dspark.gguf")
    answer = run(folder, *ON, tokens=PROMPT)
    assert_same_bits(answer, run(GGUF / "olmoe.gguf", tokens=PROMPT))
    assert "drafter" not in answer.stderr


def test_only_one_side_may_have_the_files(whole, plain):
    for here, there in (whole, MAIN), (MAIN, whole):
        with worker(there) as started:
            assert_same_bits(run(here, *ON, *using(started), tokens=PROMPT), plain)


def test_the_sides_may_have_drafters_of_different_sizes(whole, plain, tmp_path):
    model = gg.load(DSPARK)
    model.keys["dflash.block_count"] = gg.U32, 2
    model.tensors = {name: each for name, each in model.tensors.items() if "blk.2." not in name}
    fewer = gg.save(model, folder_of(tmp_path / "model", MAIN) / DSPARK.name).parent
    assert run(fewer, *ON, tokens=PROMPT).report["drafted"] > 0
    for here, there in (whole, fewer), (fewer, whole):
        with worker(there) as started:
            assert_same_bits(run(here, *ON, *using(started), tokens=PROMPT), plain)


def test_a_spread_keeps_both_and_an_older_one_gains_them(seen, shimmer_home, tmp_path):
    folder = folder_of(tmp_path / "model", MAIN)
    spread(folder, None, name="older")
    config = (shimmer_home / "models/older/config.json").read_bytes()
    assert "spread without its vision tower" in why_blind("older")
    folder_of(folder, TOWER, DSPARK)
    assert 0 < spread(folder, None, name="older") < 0.5
    spread(folder, None, "--local-workers", 2)
    shutil.rmtree(folder)
    assert_has_both("tiny", seen)
    assert_has_both("older", seen)
    assert (shimmer_home / "models/tiny/config.json").read_bytes() == config
