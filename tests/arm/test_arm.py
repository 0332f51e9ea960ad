"""The ARM worker, cross-compiled and emulated, gives the bits that x86 gives."""

import os
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.checkpoints import DEEPSEEK, QWEN, name_of, reference
from support.programs import BUILD, FIXTURES, ROOT
from support.runs import assert_same_bits, run
from support.workers import using, worker

HERE = ROOT / "tests" / "arm"
SYSROOT = BUILD / "arm" / "sysroot"
ARM_BUILD = BUILD / "arm" / "build"
ARM_WORKER = ARM_BUILD / "bin" / "shimmer-worker"
CORES = len(os.sched_getaffinity(0))
WITH_SDOT, WITHOUT_SDOT = "cortex-a76", "cortex-a72"  # Raspberry Pi 5 and 4
# Each suite with its arguments. What takes a minute under an emulator is left out.
SUITES = [
    ("test_matrix_kernels", "*_across_cache_blocks"),
    ("test_attention",),
    ("test_weight_formats",),
    ("test_vector_kernels",),
    ("test_delta_rule",),
]


def call(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def emulator(cpu):
    return "qemu-aarch64", "-cpu", cpu, "-L", SYSROOT


@pytest.fixture(scope="module", autouse=True)
def arm_build():
    if platform.machine() != "x86_64":
        pytest.skip("ARM is emulated only on x86-64")
    if "SHIMMER_SANITIZE:STRING=\n" not in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("the ARM build has no sanitizers")
    fetch = [HERE / "fetch-tools", SYSROOT]
    fetched = subprocess.run(fetch, capture_output=True, text=True, check=False)
    if fetched.returncode or not shutil.which("qemu-aarch64"):
        pytest.skip(f"cannot fetch the ARM tools: {fetched.stderr.strip()[-300:]}")
    settings = [
        f"-DCMAKE_TOOLCHAIN_FILE={HERE / 'toolchain.cmake'}",
        f"-DCMAKE_SYSROOT={SYSROOT}",
        "-DSHIMMER_COORDINATOR=OFF",
        "-DSHIMMER_TESTS=ON",
        "-DSHIMMER_WERROR=ON",
    ]
    call("cmake", "-S", ROOT, "-B", ARM_BUILD, "-G", "Ninja", *settings)
    call("cmake", "--build", ARM_BUILD, "--parallel", str(CORES))


def test_the_kernel_suites_hold_neon_to_scalar():
    def run_suite(suite):
        program = ARM_BUILD / "tests" / suite[0]
        return call(*emulator(WITH_SDOT), program, *suite[1:], cwd=ROOT / "tests")

    with ThreadPoolExecutor(CORES) as pool:
        for output in pool.map(run_suite, SUITES):
            assert "PASSED" in output
            assert "SKIPPED" not in output


def answer(model, *flags):
    return run(model, *flags, tokens=reference(model)[0][:24], n=4)


def check_mixed_cluster(model, mode, cpu, isa):
    with (
        worker(model, "--threads", 1) as x86,
        worker(model, "--threads", 2, launcher=emulator(cpu), program=ARM_WORKER) as arm,
    ):
        mixed = answer(model, *mode, *using(x86, arm))
        assert f"{isa} kernels" in arm.log
    assert [entry["bytes_read"] > 0 for entry in mixed.report["workers"]] == [True, True]
    assert_same_bits(mixed, answer(model, *mode, "--local-workers", 2))


@pytest.mark.parametrize("mode", [(), ("--precise",)], ids=["default", "precise"])
@pytest.mark.parametrize(
    "model", [QWEN, FIXTURES / "hy_v3-fp8", FIXTURES / "kimi-k3", DEEPSEEK], ids=name_of
)
def test_a_mixed_cluster_equals_an_x86_one(model, mode):
    check_mixed_cluster(model, mode, WITH_SDOT, "neon")


def test_a_cpu_without_dot_products_runs_the_scalar_kernels():
    check_mixed_cluster(DEEPSEEK, (), WITHOUT_SDOT, "scalar")
