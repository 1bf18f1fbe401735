"""The wheel and the GPU check, used as on a machine that has neither the checkout nor its toolchain."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import THOROUGH, finish, the_error

pytestmark = pytest.mark.skipif(
    not THOROUGH and os.environ.get("BATON_TEST_WHEEL") != "1",
    reason="it fetches PyTorch's wheel and compiles Baton against it; set BATON_TEST_WHEEL=1",
)

ROOT = Path(__file__).resolve().parents[2]
TORCH = (ROOT / "python/default-torch").read_text().strip()
BRIEF = ["--set", "train_steps=2", "--set", "eval_steps=1"]


class Machine:
    """A virtual environment, with nothing of the tests' own on its PATH."""

    def __init__(self, folder, python):
        self.folder = folder
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        (self.site,) = folder.glob("venv/lib/python3.??/site-packages")
        dropped = ("OMPI_MCA", "PRTE_", "UCX_", "LD_", "PYTHON", "BATON_PYTHON", "BATON_BUILD")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        self.env["PATH"] = f"{folder}/venv/bin:/usr/bin:/bin"

    def __call__(self, *command, status=0, env=None):
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        return finish(process, status, timeout=3600)

    def assert_trains(self, text_file, mpirun="mpirun"):
        (self.folder / "config.json").unlink(missing_ok=True)
        shutil.rmtree(self.folder / "runs", ignore_errors=True)
        self("baton", "init", "--data", text_file)
        said = self(mpirun, "-np", 2, "baton", "config.json", *BRIEF).stdout
        assert "tuned" in said and "2 replicas" in said
        assert (self.folder / "runs/starter/checkpoints/latest").read_text() == "global_step2"


@pytest.fixture(scope="module")
def toolchains_python(gpu_check):
    """It has that PyTorch and Open MPI, and nothing else. Borrowing them saves gigabytes."""
    return Path(os.environ["BATON_TOOLCHAIN_DIR"], f"envs/torch-{TORCH}/bin/python")


@pytest.fixture(scope="module")
def gpu_check(tmp_path_factory):
    subprocess.run([ROOT / "scripts/gpu-check"], check=True)
    built = Path(os.environ.get("BATON_BUILD_DIR", ROOT / "build"), "gpu-check")
    return shutil.copytree(built, tmp_path_factory.mktemp("copy") / "the check")


@pytest.fixture(scope="module")
def machine(tmp_path_factory, gpu_check, toolchains_python):
    machine = Machine(tmp_path_factory.mktemp("machine"), toolchains_python)
    (packages,) = toolchains_python.parents[1].glob("lib/python3.??/site-packages")
    (machine.site / "borrowed.pth").write_text(str(packages))
    machine("pip", "install", "--no-index", "--no-deps", "--ignore-installed", *gpu_check.glob("wheels/*"))
    machine("pip", "check")
    return machine


def test_the_wheel_trains_on_two_ranks(machine, text_file):
    machine.assert_trains(text_file)


def test_the_wheel_loads_nothing_from_where_it_was_built(machine):
    loaded = machine("baton", "--version", env={"LD_DEBUG": "libs"}).stderr
    binary = loaded[loaded.rindex("initialize program: ", 0, loaded.rindex("initialize program: ")) :]
    libraries = [line.split()[-1] for line in binary.splitlines() if "calling init: " in line]
    assert any("baton_train" in library and "libstdc++" in library for library in libraries)
    assert any(library.endswith("torch/lib/libgomp.so.1") for library in libraries)
    assert [library for library in libraries if "/envs/wheel-" in library] == []
    assert list(machine.site.glob("baton_train/licenses/libcurl-*/COPYING"))


def test_the_wheel_reads_tables_with_its_extra(machine, gpu_check):
    pq.write_table(pa.table({"text": ["ab"]}), machine.folder / "a.parquet")
    assert "baton-train[tables]" in the_error(machine("baton", "tokenize", "a.parquet", status=2))
    (wheel,) = gpu_check.glob("wheels/baton_train-*")
    machine("pip", "install", f"{wheel}[tables]")
    result = machine("baton", "tokenize", "a.parquet", env={"LD_DEBUG": "libs"})
    assert result.stdout == "97 98\n"
    assert f"calling init: {machine.site}/pyarrow/libparquet.so" in result.stderr
    machine("pip", "uninstall", "--yes", "pyarrow")


def test_a_sites_own_open_mpi_brings_its_library(machine, text_file):
    sites = Path(shutil.which("mpirun"))
    machine.assert_trains(text_file, sites)
    loaded = machine(sites, "-np", 1, "baton", "--version", env={"LD_DEBUG": "libs"}).stderr
    assert f"calling init: {sites.parents[1]}/lib/libmpi.so.40" in loaded


@pytest.mark.parametrize("version", ["2.10.0+cu130", f"{TORCH}+cpu", f"{TORCH}+cu128"])
def test_another_pytorch_gets_one_line(machine, tmp_path, version):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text(f"__version__ = {version!r}")
    result = machine("mpirun", "-np", 2, "baton", "selftest", status=2, env={"PYTHONPATH": str(tmp_path)})
    assert f"is {version}. Run `pip install --force-reinstall torch=={TORCH}`" in the_error(result)


def report_of(folder):
    report = json.loads((folder / "report.json").read_text())
    assert report["finished"] and f"GPU check: {report['status']}" in (folder / "report.md").read_text()
    return report


def statuses(report):
    return {name: part["status"] for name, part in report["parts"].items()}


def test_a_copy_of_the_gpu_check_passes(machine, gpu_check, tmp_path):
    assert sum(file.stat().st_size for file in gpu_check.rglob("*")) <= 50 << 20
    machine("pip", "install", "transformers==5.*")
    # Without a compiler, torch.compile gives up at once.
    machine(gpu_check / "run", "--out", tmp_path, "--device", "cpu", env={"CXX": "/bin/false"})
    report = report_of(tmp_path)
    assert set(statuses(report).values()) == {"passed"} and len(statuses(report)) == 6
    baton, eager, _ = (check["figures"] for check in report["parts"]["speed"]["checks"])
    assert baton["kernel_seconds"]["attend_backward"] > 0 and eager["tokens_per_second"] > 0


def test_a_spoiled_kernel_fails_the_gpu_check_and_the_other_parts_still_run(
    gpu_check, machine, toolchains_python, tmp_path
):
    command = [
        toolchains_python,
        gpu_check / "run",
        "--out",
        tmp_path,
        "--device",
        "cpu",
        "selftest",
        "families",
    ]
    machine(*command, status=1, env={"BATON_BREAK_KERNEL": "norm"})
    assert statuses(report_of(tmp_path)) == {"setup": "passed", "selftest": "failed", "families": "skipped"}


def test_the_gpu_check_says_why_it_finds_no_gpu(machine, gpu_check, tmp_path):
    machine(gpu_check / "run", "--out", tmp_path, status=1)
    assert 'device is "cuda", but' in report_of(tmp_path)["parts"]["setup"]["checks"][0]["detail"]


@pytest.mark.skipif(not THOROUGH, reason="it compiles all of Baton again; set BATON_THOROUGH=1")
def test_pip_builds_it_from_a_git_url(git_url, toolchains_python, text_file, tmp_path):
    machine = Machine(tmp_path, toolchains_python)
    machine("pip", "install", f"git+{git_url}")
    machine.assert_trains(text_file)
