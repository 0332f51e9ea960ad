"""--config: what a file may say, how it gives way to flags, and how its mistakes are named."""

import json

import pytest
from tokenizers import Tokenizer

from support.checkpoints import QWEN
from support.programs import shimmer
from support.runs import refusal
from support.workers import using, worker

PROMPT = "It's 1 # of 2"
CLEAN = f"""# One answer.
model = {QWEN}

prompt = "{PROMPT}"
raw = true
max-tokens = 3  # not the default
ignore-eos = true
seed = 41
json = true
"""
SAVED = {
    "clean": CLEAN.encode(),
    "bom-crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "blanks": CLEAN.replace("\n", " \t\u00a0\n\t").replace(" = ", "\u00a0=\t").encode(),
    "tight": CLEAN.replace(" = ", "=").rstrip().encode(),
    "curly": CLEAN.replace('"I', "\u201cI").replace('2"', "2\u201d").encode(),
    "half-curly": CLEAN.replace('2"', "2\u201d").encode(),
    "single": CLEAN.replace('"I', "\u2018I").replace('2"', "2\u2019 # why").encode(),
    "spelling": CLEAN.replace("max-t", "--Max_T").replace("raw = true", "raw\n; x").encode(),
    "switches": CLEAN.replace("raw = true", "raw = Yes").replace("true", "ON").encode(),
}


@pytest.fixture
def config(tmp_path):
    def write(content):
        path = tmp_path / "test.conf"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def answer(*arguments):
    return json.loads(shimmer("run", "--config", *arguments).stdout)


def encoded(text):
    return Tokenizer.from_file(str(QWEN / "tokenizer.json")).encode(text).ids


@pytest.mark.parametrize("form", SAVED)
def test_a_file_is_read_however_it_was_saved(config, form):
    report = answer(config(SAVED[form]))
    assert report["prompt_tokens"] == encoded(PROMPT)
    assert (len(report["tokens"]), report["seed"]) == (3, 41)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("a = b#c  d ", "a = b#c  d"),
        ('say "hi" # comment', 'say "hi"'),
        (r'" a\tb\n\"c\" \\ C:\x "', ' a\tb\n"c" \\ C:\\x '),
        (r"""'a\n "b"' # it's so""", 'a\\n "b"'),
        ("~/x", "/home/someone/x"),
        ('"~/x"', "~/x"),
    ],
)
def test_values(config, monkeypatch, written, meant):
    monkeypatch.setenv("HOME", "/home/someone")
    assert answer(config(CLEAN.replace(f'"{PROMPT}"', written)))["prompt_tokens"] == encoded(meant)


def test_flags_win_wherever_they_stand(config):
    path = config(CLEAN.replace(str(QWEN), "/nowhere") + "verbose = true\n")
    done = shimmer("run", "--seed", 5, "--config", path, QWEN, "-n2", "--raw=false", "-q")
    report = json.loads(done.stdout)
    assert (len(report["tokens"]), report["seed"], done.stderr) == (2, 5, "")
    templated = json.loads(shimmer("run", QWEN, "-p", PROMPT, "-n0", "--json").stdout)
    assert report["prompt_tokens"] == templated["prompt_tokens"] != encoded(PROMPT)


@pytest.mark.parametrize(("flagged", "used"), [("", "ab"), ("c", "c")])
def test_a_list_of_flags_replaces_the_files(config, tmp_path, flagged, used):
    stores = tmp_path / "stores"
    path = config(f"listen = 127.0.0.1:0\nstore = {stores}/a\nstore = {stores}/b\n")
    flags = ["--store", stores / flagged] if flagged else []
    with worker(None, "--config", path, *flags, listen=None) as running:
        shimmer("status", *using(running))
    assert sorted(store.name for store in stores.iterdir()) == list(used)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prot = 1", "unknown option 'prot' (did you mean port?)"),
        ("modle = x", "unknown option 'modle' (did you mean model?)"),
        ("apikey = secret", "unknown option 'apikey' (did you mean api-key?)"),
        ("zebra = 1", "unknown option 'zebra';"),
        ("x" * 5000 + " = 1", "unknown option 'xxx"),
        ("port = 80,80", "port takes a whole number from 0 to 65535, not '80,80'"),
        ("cache = lots", "cache takes a size"),
        ("insecure = maybe", "insecure takes no value but true or false, not 'maybe'"),
        ("api-key =", "api-key needs a value (KEY)"),
        ("api-key = # none", "api-key needs a value (KEY)"),
        ("api-key", "api-key needs a value (KEY)"),
        ("api-key: secret", "expected = after 'api-key'"),
        ("= secret", "expected `name = value`"),
        ('api-key = "secret', "the value opens with a quote, and must end with one"),
        ('api-key = "secret" too', "text follows the closing quote"),
        ("api-key = secret #1", "put a space after # to start a comment, or quote the value"),
        ("[serve]", "there are no [sections]"),
        ("queue = 2", "queue is already set on line 1"),
        ("config = other.conf", "--config is only for the command line"),
        ("help", "--help is only for the command line"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_named_with_its_line(config, line, message):
    path = config(f"queue = 1\r\n\r\n# note\r\n{line}\r\n")
    # The flag overrides the file's port, which must be checked all the same.
    error = refusal("serve", "--config", path, "--port", 0, code=2)
    assert error.startswith(f"{path}:4: {message}")
    assert "secret" not in error


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "MODEL is missing; add `model = ...` to"),
        (b"model = caf\xe9", "is not UTF-8 at byte 11"),
        ("model = x".encode("utf-16-le"), "is not text"),
        (b"#" * (2**20 + 1), "test.conf"),
        (b"allow-host = a\n" * 257, ":257: allow-host may be given at most 256 times"),
    ],
    ids=["empty", "latin-1", "nul", "huge", "long-list"],
)
def test_unusable_files(config, content, message):
    assert message in refusal("serve", "--config", config(content), code=2)


def test_help_needs_no_file(tmp_path):
    absent = tmp_path / "absent.conf"
    assert "--config FILE" in shimmer("run", "--config", absent, "--help").stdout
    assert f"{absent}: No such file" in refusal("run", "--config", absent, code=2)


def test_a_mistyped_flag_gets_a_suggestion():
    assert "(did you mean --temp?)" in refusal("run", "--temperature=1", code=2)
