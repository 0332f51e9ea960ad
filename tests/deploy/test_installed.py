"""What `cmake --install` and the .deb packages put on a machine."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.checkpoints import QWEN
from support.programs import BUILD, ROOT, SHIMMER, WORKER, shimmer
from support.server import READY, Server
from support.workers import background, wait_for_output

pytestmark = pytest.mark.repeats

NOBODY = 65534
UNITS = {"shimmer-worker": "worker.conf", "shimmer": "serve.conf"}
ASK = ["-p", "Hello", "-n", 6, "--temp", 0, "--ignore-eos", "--json"]


def call(*command, code=0, **options):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def scratch():
    """Unlike pytest's folders, one that another user can enter."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        shutil.copytree(QWEN, folder / "model")
        call("chmod", "-R", "a+rX", folder)
        yield folder


@pytest.fixture(scope="module")
def prefix(scratch):
    call("cmake", "--install", BUILD, "--prefix", scratch / "a prefix", umask=0o022)
    return scratch / "a prefix"


def check_answers_as_a_user(programs, scratch):
    home = Path(tempfile.mkdtemp(dir=scratch))
    user = {"cwd": home, "env": {"HOME": str(home), "PATH": "/nonexistent"}}
    if os.geteuid() == 0:
        os.chown(home, NOBODY, NOBODY)
        user |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    call(programs / "shimmer", "spread", "../model", "--name=tiny", "--local-workers=2", **user)
    report = json.loads(call(programs / "shimmer", "run", "tiny", *ASK, **user).stdout)
    assert report["tokens"] == json.loads(shimmer("run", QWEN, *ASK).stdout)["tokens"]
    assert (home / ".local/share/shimmer/models/tiny").stat().st_uid != 0


def test_an_installed_copy_answers(prefix, scratch):
    check_answers_as_a_user(prefix / "bin", scratch)
    assert (prefix / "share/doc/shimmer/docs/deploying.md").is_file()


def test_the_worker_installs_alone_into_a_staging_folder(tmp_path):
    staged = {**os.environ, "DESTDIR": str(tmp_path)}
    call("cmake", "--install", BUILD, "--prefix", "/opt/s", "--component", "worker", env=staged)
    assert files_under(tmp_path / "opt/s") == {
        "bin/shimmer-worker",
        "lib/systemd/system/shimmer-worker.service",
        "lib/sysusers.d/shimmer.conf",
        "share/man/man1/shimmer-worker.1",
        "share/man/man5/shimmer.conf.5",
        "share/shimmer/worker.conf",
    }
    unit = (tmp_path / "opt/s/lib/systemd/system/shimmer-worker.service").read_text()
    assert 'ExecStart="/opt/s/bin/shimmer-worker" --config' in unit


def test_every_manual_page_renders_and_says_what_help_does(prefix):
    commands = re.findall(r"^  (\S+)  ", shimmer("--help").stdout, re.M)
    assert "serve" in commands
    pages = {f"shimmer-{name}.1": [SHIMMER, name] for name in commands}
    pages |= {"shimmer.1": [SHIMMER], "shimmer-worker.1": [WORKER], "shimmer.conf.5": None}
    installed = {path.name: path for path in prefix.glob("share/man/*/*")}
    assert installed.keys() == pages.keys()
    for name, command in pages.items():
        page = call("groff", "-man", "-ww", "-Tutf8", "-P-cbou", installed[name])
        assert page.stderr == "", name
        words = " ".join(page.stdout.split())
        for line in call(*command, "--help").stdout.splitlines() if command else []:
            if line not in ("Options:", "Commands:"):
                assert " ".join(line.removeprefix("Usage:").split()) in words, name


@pytest.mark.parametrize(
    ("name", "command"), [("worker.conf", [WORKER]), ("serve.conf", [SHIMMER, "serve"])]
)
def test_the_examples_suggest_only_what_is_accepted(tmp_path, name, command):
    text = (ROOT / "deploy/config" / name).read_text().replace("=\n", "= x\n")
    # The first mistake is the one reported, and this last line keeps the program from starting.
    lines = [*re.sub(r"^#(?=\w)", "", text, flags=re.M).splitlines(), "last-line = 1"]
    (tmp_path / name).write_text("\n".join(lines))
    error = call(*command, "--config", tmp_path / name, code=2).stderr
    assert f":{len(lines)}: unknown option 'last-line'" in error


@pytest.mark.parametrize("name", UNITS)
def test_systemd_accepts_the_unit_and_finds_it_confined(prefix, name):
    unit = prefix / f"lib/systemd/system/{name}.service"
    assert name not in call("systemd-analyze", "verify", "--man=no", unit).stderr
    if "--offline" not in call("systemd-analyze", "--help").stdout:
        pytest.skip("this systemd cannot rate a unit that is not loaded")
    call("systemd-analyze", "security", "--offline=yes", "--threshold=20", unit)


def unit_values(name, setting):
    text = (ROOT / f"deploy/systemd/{name}.service").read_text()
    return re.findall(rf"^{setting}=(.*)", text, re.M)


def allowed_calls(name):
    listing = call("systemd-analyze", "syscall-filter").stdout
    groups = dict(re.findall(r"^(@\S+)\n((?: .*\n)+)", re.sub(r" +#.*\n", "", listing), re.M))

    def expand(words):
        return set().union(*(expand(groups[w]) if w in groups else {w} for w in words.split()))

    allowed = expand("@default")
    for rule in unit_values(name, "SystemCallFilter"):
        allowed = allowed - expand(rule[1:]) if rule.startswith("~") else allowed | expand(rule)
    return allowed


def traced(log, *command, work):
    """The trace of a server, from its start through `work` to its exit."""
    call("strace", "-o", log, "true")
    with background(
        "strace", "-Df", "-o", log, *command, stdout=subprocess.PIPE, text=True
    ) as process:
        wait_for_output(process.stdout)
        work(process.stdout.readline().removeprefix(READY).strip())
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    return log.read_text()


def test_the_units_allow_every_system_call_of_real_work(tmp_path):
    def ask(url):
        body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4}
        assert Server(None, url).request("POST", "/v1/chat/completions", body).status == 200

    def serve(model):
        command = [SHIMMER, "serve", model, "--port=0", "--threads=2"]
        return traced(tmp_path / "serve.log", *command, work=ask)

    def use(address):
        shimmer("spread", QWEN, "--name=tiny", "--workers", address)
        traces["shimmer"] += serve("tiny")
        shimmer("verify", "tiny")
        shimmer("rm", "tiny")

    shimmer("key", "new")
    traces = {"shimmer": serve(QWEN)}  # With a local worker, which inherits the filter.
    command = [WORKER, "--listen=127.0.0.1:0", "--threads=2"]
    traces["shimmer-worker"] = traced(tmp_path / "worker.log", *command, work=use)
    for name, trace in traces.items():
        made = set(re.findall(r"^\d+ +(\w+)\(", trace, re.M))
        assert "io_uring_setup" in made
        assert made - allowed_calls(name) == set()
        families = set(re.findall(r" socket\((AF_\w+)", trace))
        assert families <= set(unit_values(name, "RestrictAddressFamilies")[0].split())
    assert "PROT_WRITE|PROT_EXEC" not in traces["shimmer-worker"]


def test_the_packages(scratch):
    call("dpkg-shlibdeps", "--version")
    sender = {**os.environ, "DEBFULLNAME": "A Builder", "DEBEMAIL": "builder@example.org"}
    made = call(ROOT / "deploy/make-debs", "--from", BUILD, scratch / "debs", env=sender)
    debs = {Path(path).name.split("_")[0]: path for path in made.stdout.splitlines()}
    assert debs.keys() == UNITS.keys()
    root, depends = scratch / "root", {}
    for name, deb in debs.items():
        control = scratch / name
        call("dpkg-deb", "--control", deb, control)
        call("dpkg-deb", "--extract", deb, root)
        assert (control / "conffiles").read_text() == f"/etc/shimmer/{UNITS[name]}\n"
        assert (root / "etc/shimmer" / UNITS[name]).is_file()
        assert "Maintainer: A Builder <builder@example.org>" in (control / "control").read_text()
        depends[name] = call("dpkg-deb", "--field", deb, "Depends").stdout
        unit = (root / f"usr/lib/systemd/system/{name}.service").read_text()
        assert re.search(rf'ExecStart="/usr/bin/{name}" .*/etc/shimmer/{UNITS[name]}', unit)
        assert (root / f"usr/share/man/man1/{name}.1.gz").is_file()
    assert "shimmer-worker (= " in depends["shimmer"]
    assert "libzmq" in depends["shimmer-worker"]
    assert not re.search("curl|ssl|edit|event", depends["shimmer-worker"])
    check_answers_as_a_user(root / "usr/bin", scratch)
