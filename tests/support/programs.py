"""Where the built programs and the test data are, and how to run them."""

import functools
import os
import subprocess
from pathlib import Path

import pytest

# The client reads HF_ENDPOINT when it is imported, which must be before a test points it elsewhere.
from huggingface_hub import snapshot_download

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SHIMMER_BUILD", ROOT / "build")).resolve()
SHIMMER = BUILD / "bin" / "shimmer"
WORKER = BUILD / "bin" / "shimmer-worker"
FIXTURES = ROOT / "tests" / "fixtures"
REAL_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"


def shimmer(*args, stdin=b"", code=0, timeout=120, launcher=(), **options):
    """Runs `shimmer`, checks its exit code, and returns the result with its output as text."""
    data = stdin.encode() if isinstance(stdin, str) else stdin
    command = [*launcher, SHIMMER, *map(str, args)]
    done = subprocess.run(
        command, input=data, capture_output=True, timeout=timeout, check=False, **options
    )
    # Strict decoding: whatever the input, both streams must be valid UTF-8.
    result = subprocess.CompletedProcess(
        command, done.returncode, done.stdout.decode(), done.stderr.decode()
    )
    assert result.returncode == code, result.stderr
    return result


def vendor_file(name):
    """A vendor's file that is not ours to ship. Skips the test if it is absent."""
    path = Path(os.environ.get("SHIMMER_VENDOR_FILES", ROOT.parent / "shared")) / name
    if not path.exists():
        pytest.skip(f"the vendor file {name} is absent")
    return path


@functools.cache
def _download_real_model(patterns):
    try:
        return Path(snapshot_download(REAL_MODEL, allow_patterns=list(patterns)))
    except Exception as error:  # The client's failures share no narrower base class.
        return error


def real_model(weights=True):
    """The real small model's folder. Skips the test if it cannot be fetched."""
    folder = _download_real_model(("*.json", "*.safetensors") if weights else ("*.json",))
    if isinstance(folder, Exception):
        pytest.skip(f"cannot fetch {REAL_MODEL}: {folder}")
    return folder
