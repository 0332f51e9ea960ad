"""Engram's token classes, multipliers and rows, against the vendor's values and NumPy."""

import hashlib
import json
import subprocess

import numpy as np
import pytest

from support.programs import BUILD, FIXTURES, vendor_file
from support.text import real_deepseek_tokenizer

TINY = {
    "vocab_size": 512,
    "engram_layer_ids": [1, 3],
    "engram_num_embeddings": [384, 552],
    "engram_max_ngram_size": 4,
    "engram_vocab_size": 53,
    "engram_n_heads": 2,
    "engram_pad_token_id": 2,
    "engram_compressed_vocab_size": 395,
}


def derive(config, tokens=(), folder=FIXTURES / "deepseek_v41", code=0):
    request = json.dumps({**config, "tokens": tokens})
    command = [BUILD / "tests" / "engram_hash_driver", folder, request]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == code, done.stderr
    return done.stderr if code else json.loads(done.stdout)


def test_the_real_tokenizer_gives_the_vendors_values(tmp_path):
    real_deepseek_tokenizer(tmp_path)
    config = json.loads(vendor_file("models/deepseek-v41/config.json").read_text())["text_config"]
    derived = derive(config, [0, 671, 6102, 294, 8760, 344], tmp_path)
    digest = hashlib.sha256(np.array(derived["classes"], "<u4").tobytes()).hexdigest()
    assert digest == "c60a86322ec17b4142bfef3c57a8d81fb428550cdf487f88a4320cb59fe46481"
    assert derived["multipliers"] == [
        *(76632096046245, 4839876093313, 35959672319349, 73987337458391),
        *(67716810739261, 51510806800915, 30921347202721, 82619226485591),
    ]
    rows = np.reshape(derived["rows"], (6, 2, 24))[:, :, [0, 8, 23]].tolist()
    assert rows[0] == [[5702652, 131476717, 380066193], [14361964, 132225184, 372375971]]
    assert rows[5] == [[8434518, 130425857, 379106837], [15511642, 139053356, 380659356]]


def test_the_fixture_has_395_classes():
    assert set(derive(TINY)["classes"]) == set(range(395))


@pytest.mark.parametrize("layers", [[1, 3], [0, 400_000]])
def test_multipliers_are_numpys(layers):
    bound = (2**63 - 1) // 395 // 2
    draws = [np.random.default_rng(10007 * layer).integers(0, bound, 4) for layer in layers]
    derived = derive({**TINY, "engram_layer_ids": layers})
    assert derived["multipliers"] == (2 * np.concatenate(draws) + 1).tolist()


def test_an_image_position_ends_the_look_back_as_the_start_does():
    after_image = derive(TINY, [300, 301, -1, 302, 303])["rows"][6:]
    assert after_image == derive(TINY, [302, 303])["rows"]
    assert after_image != derive(TINY, [300, 301, 2, 302, 303])["rows"][6:]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"engram_compressed_vocab_size": 396}, ["395 Engram classes", "is 396"]),
        ({"engram_num_embeddings": [384, 553]}, ["layer 3", "553 rows", "need 552"]),
        ({"engram_vocab_size": 2**31 - 1}, ["384 rows"]),
        ({"engram_layer_ids": [1, -1]}, ["engram_layer_ids"]),
        ({"engram_pad_token_id": 512}, ["engram_pad_token_id is 512"]),
        *(({key: -1}, [key]) for key, value in TINY.items() if isinstance(value, int)),
        *(({key: 0}, [key]) for key in TINY if key.endswith(("size", "heads"))),
    ],
)
def test_a_config_that_disagrees_is_refused(change, words):
    message = derive({**TINY, **change}, code=1)
    assert all(word in message for word in words), message
