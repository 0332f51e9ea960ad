"""What the MTP heads draft, against transformers' layers (see mtp_heads.py)."""

import json

import numpy as np
import pytest

from support import gguf_files
from support.checkpoints import PROMPT, name_of, reference
from support.gguf_files import GGUF, Tensor, tensor_of
from support.heads import draft
from support.programs import FIXTURES
from support.runs import TOLERANCE, assert_same_bits, run

FOLDERS = sorted(path.parent for path in FIXTURES.glob("*/mtp.json"))
FILES = [GGUF / f"{name}.gguf" for name in ("glm_moe_dsa", "hy_v3", "qwen3_5_moe")]
NO_SUCH_TYPE = 999


@pytest.mark.parametrize("chunk", [128, 7], ids=["whole", "chunks"])
@pytest.mark.parametrize("model", FOLDERS + FILES, ids=name_of)
def test_drafts_and_their_logits_match_the_reference(model, chunk, tmp_path):
    fixture = FIXTURES / model.stem
    cases = json.loads((fixture / "mtp.json").read_text())["cases"]
    answers = draft(model, chunk, reference(fixture)[0], cases, tmp_path / "logits")
    assert [answer["drafts"] for answer in answers] == [case["drafts"] for case in cases]
    expected = np.fromfile(fixture / "mtp-logits.f32", "<f4")
    logits = np.fromfile(tmp_path / "logits", "<f4")
    np.testing.assert_allclose(logits, expected, rtol=0, atol=TOLERANCE)
    ranked = np.sort(expected.reshape(len(cases), len(cases[0]["drafts"]), -1))
    log_odds = ranked[..., -1] - np.logaddexp.reduce(ranked[..., :-1], axis=-1)
    confidence = [answer["confidence"] for answer in answers]
    np.testing.assert_allclose(confidence, log_odds, rtol=0, atol=TOLERANCE)


FLAWS = {
    "no norm": {"nextn.hnorm.weight": None},
    "no experts": {"ffn_down_exps.weight": None},
    "wrong shape": {"nextn.eh_proj.weight": tensor_of(np.ones((3, 5)))},
    "unknown type": {"nextn.eh_proj.weight": Tensor((32, 64), NO_SUCH_TYPE, bytes(64))},
    "unknown names": dict.fromkeys(["nextn.eh_proj.scale", "novel.weight"], tensor_of(np.ones(1))),
}


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("file", FILES, ids=name_of)
def test_a_gguf_with_a_flawed_head_gives_the_same_bits(file, flaw, tmp_path):
    model = gguf_files.load(file)
    block = next(name for name in model.tensors if "nextn." in name).partition("nextn.")[0]
    for name, tensor in FLAWS[flaw].items():
        if tensor:
            model.tensors[block + name] = tensor
        else:
            del model.tensors[block + name]
    flawed = gguf_files.save(model, tmp_path / "model.gguf")
    assert_same_bits(run(flawed, "--draft", "auto", tokens=PROMPT), run(file, tokens=PROMPT))
