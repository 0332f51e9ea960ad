"""hf://org/repo:QUANT."""

import json
from pathlib import Path

import pytest

from support import gguf_files as gg
from support.checkpoints import GRANITE, PROMPT, tokenizer_of
from support.gguf_files import GGUF
from support.hub import corrupt
from support.programs import shimmer
from support.runs import assert_same_bits, refusal, run
from support.vision import SMALL_PICTURE

FILE = GGUF / "granitemoe.gguf"
REPO = "org/Tiny-GGUF"
MODEL = f"hf://{REPO}"
OTHERS = [
    "README.md",
    "mmproj-BF16.gguf",
    "Tiny-Q2_K.gguf",
    "Tiny-Q2_K_L.gguf",
    "Tiny-Q4_K_M.gguf",
    "Tiny-UD-Q4_K_M.gguf",
    "Tiny-UD-Q4_K_XL.gguf",
    "Tiny-Q8_0.gguf",
    "draft/Small-Q8_0.gguf",
    "IQ1_S/model.gguf",
    "Tiny-Q6_K-00002-of-00002.gguf",
]


@pytest.fixture(autouse=True)
def files(hub, tmp_path):
    parts = gg.save_split(gg.load(FILE), tmp_path / "parts", "Tiny-BF16")
    files = {f"BF16/{part.name}": part.read_bytes() for part in parts}
    hub.publish(REPO, files | {name: name.encode() for name in OTHERS})
    return files


def fetched(hub):
    return {request.name for request in hub.seen("content")}


@pytest.mark.parametrize(
    ("quant", "name"),
    [
        ("q2_k", "Tiny-Q2_K.gguf"),
        ("Q4_K_M", "Tiny-Q4_K_M.gguf"),
        ("UD-Q4_K_M@main", "Tiny-UD-Q4_K_M.gguf"),
        ("Q4_K_XL", "Tiny-UD-Q4_K_XL.gguf"),
        ("Tiny-Q8_0", "Tiny-Q8_0.gguf"),
        ("draft/Small-Q8_0.gguf", "draft/Small-Q8_0.gguf"),
        ("iq1_s", "IQ1_S/model.gguf"),
    ],
)
def test_a_quant_picks_one_file(hub, quant, name):
    path = Path(shimmer("pull", f"{MODEL}:{quant}").stdout.strip())
    assert path.read_text() == name
    assert fetched(hub) == {name}


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("", ["GGUF files", "BF16, ", "UD-Q4_K_XL"]),
        (":Q5_K_M", ["no Q5_K_M", "BF16, ", "Q2_K_L"]),
        (":Q8_0", ["Tiny-Q8_0", "draft/Small-Q8_0"]),
        (":Q6_K", ["Tiny-Q6_K-00001-of-00002.gguf is missing"]),
    ],
)
@pytest.mark.parametrize("command", [["run", "-p", "Hello"], ["tokenize"], ["plan"]])
def test_no_clear_choice_lists_what_there_is(hub, command, ending, words):
    message = refusal(command[0], MODEL + ending, *command[1:])
    assert all(word in message for word in words), message
    assert not fetched(hub)


def test_a_split_model_in_a_folder_runs_and_then_needs_no_hub(hub, files):
    expected = run(FILE, tokens=PROMPT)
    assert_same_bits(run(f"{MODEL}@main:bf16", tokens=PROMPT), expected)
    assert fetched(hub) == set(files)
    hub.stop()
    assert_same_bits(run(f"{MODEL}:BF16", tokens=PROMPT), expected)


def test_text_commands_and_plan_download_no_weights(shimmer_home):
    ids = json.loads(shimmer("tokenize", f"{MODEL}:BF16", stdin="The user").stdout)
    assert ids == tokenizer_of(GRANITE).encode("The user").ids
    request = json.dumps({"messages": [{"role": "user", "content": "Hello"}]})
    assert "user\nHello" in shimmer("template", f"{MODEL}:BF16", stdin=request).stdout
    assert "granitemoe" in shimmer("plan", f"{MODEL}:BF16").stdout
    assert not list(shimmer_home.rglob("*.gguf"))


def test_an_unknown_architecture_is_refused_before_the_download(hub, tmp_path, shimmer_home):
    model = gg.load(FILE)
    model.keys["general.architecture"] = gg.STRING, "mamba"
    hub.publish("org/other", {"a-F16.gguf": gg.save(model, tmp_path / "a.gguf").read_bytes()})
    assert "'mamba'" in refusal("run", "hf://org/other:F16", "-p", "Hello")
    assert not list(shimmer_home.rglob("*.gguf*"))


def test_spread_reads_by_ranges(hub, shimmer_home):
    shimmer("spread", f"{MODEL}:BF16", "--local-workers", 2)
    assert not list(shimmer_home.rglob("*.gguf"))
    hub.stop()
    assert_same_bits(run("Tiny-BF16", "-p", "Hello"), run(FILE, "-p", "Hello"))


def cache(hub, repo, files, tmp_path):
    top, commit = tmp_path / "hf/hub" / f"models/{repo}".replace("/", "--"), hub.refs[repo, "main"]
    for name, content in {**files, "../../refs/main": commit.encode()}.items():
        path = (top / "snapshots" / commit / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def test_the_hugging_face_cache_serves_without_the_hub(hub, files, tmp_path):
    cache(hub, REPO, files, tmp_path)
    hub.stop()
    assert_same_bits(run(f"{MODEL}:BF16", tokens=PROMPT), run(FILE, tokens=PROMPT))


SEEING = "org/Seeing-GGUF"
LOOK = "--draft", "on", "-p", "What is it?", "--image", SMALL_PICTURE


@pytest.fixture
def seeing(hub, tmp_path):
    """V4.1's parts, in a repository that has its side files above them."""
    parts = gg.save_split(gg.load(GGUF / "deepseek_v41.gguf"), tmp_path / "v41", "Tiny-BF16")
    files = {f"BF16/{part.name}": part.read_bytes() for part in parts}
    sides = {file.name: file.read_bytes() for file in (gg.TOWER, gg.DSPARK)}
    others = {"mmproj-F32.gguf": b"damaged", "Q8_0/mmproj-Q8_0.gguf": gg.TOWER.read_bytes()}
    hub.publish(SEEING, files | sides | others)
    return files


def test_side_files_are_spread_by_ranges_and_downloaded_with_the_model(hub, seeing, shimmer_home):
    shimmer("spread", f"hf://{SEEING}:BF16", "--name", "tiny")
    assert not list(shimmer_home.rglob("*.gguf"))
    top = Path(shimmer("pull", f"hf://{SEEING}:BF16").stdout.strip()).parents[1]
    names = {str(path.relative_to(top)) for path in top.rglob("*.gguf")}
    assert names == {*seeing, gg.TOWER.name, gg.DSPARK.name}
    hub.stop()
    there, here = run("tiny", *LOOK), run(f"hf://{SEEING}:BF16", *LOOK)
    assert_same_bits(there, here)
    assert there.report["drafted"] == here.report["drafted"] > 0


def test_an_update_adds_side_files_to_a_model_that_is_here(hub, seeing, tmp_path):
    model = f"hf://{SEEING}:BF16"
    cache(hub, SEEING, seeing, tmp_path)
    assert "pull --update" in refusal("run", model, *LOOK)
    assert not fetched(hub)
    shimmer("pull", "--update", model)
    hub.stop()
    assert run(model, *LOOK).report["drafted"] > 0


def test_a_side_file_that_fails_to_arrive_costs_only_its_extra(hub, seeing):
    hub.fault("content", corrupt, gg.DSPARK.name, times=100)
    assert "side file" in shimmer("pull", f"hf://{SEEING}:BF16").stderr
    assert run(f"hf://{SEEING}:BF16", *LOOK).report["drafted"] == 0
