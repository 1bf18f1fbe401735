"""Installs Baton in each way, and uses it as a stranger would: from outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from harness import THOROUGH

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(shutil.which("baton")).resolve().parent.parent


def call(*command, cwd, env=None):
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def cache_of(build):
    return dict(re.findall(r"^([\w-]+):\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.MULTILINE))


def configure(source, build, *arguments, prefixes=()):
    """With the compiler and the dependencies of the build under test."""
    ours = cache_of(BUILD)
    kept = ["CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER", "CMAKE_CXX_COMPILER_LAUNCHER", "CMAKE_CXX_FLAGS"]
    kept += [
        key for key in ours if key.startswith(("CMAKE_CUDA_COMPILER", "CMAKE_CUDA_HOST_", "CUDAToolkit_ROOT"))
    ]
    flags = [f"-D{key}={ours[key]}" for key in kept if ours.get(key)]
    path = ";".join([*map(str, prefixes), ours.get("CMAKE_PREFIX_PATH", "")])
    call(
        "cmake",
        "-GNinja",
        "-S",
        source,
        "-B",
        build,
        f"-DCMAKE_PREFIX_PATH={path}",
        *flags,
        *arguments,
        cwd=source,
    )


def losses(build, example, ranks):
    output = call(*(["mpirun", "-np", ranks] if ranks > 1 else []), build / example, cwd=build)
    return [float(number) for number in re.findall(r"loss (\S+)", output)]


def assert_trains(prefix, folder):
    env = {"PATH": f"{prefix / 'bin'}:{os.environ['PATH']}"}
    call("baton", "init", cwd=folder, env=env)
    call(
        "mpirun",
        "-np",
        2,
        "baton",
        "config.json",
        "--set",
        "train_steps=2",
        "--set",
        "eval_steps=1",
        cwd=folder,
        env=env,
    )
    assert (folder / "runs/starter/checkpoints/latest").read_text() == "global_step2"


def assert_mlp_learns(build):
    two = losses(build, "mlp", 2)
    assert len(two) == 5
    assert two[-1] < 0.1  # Of a variance of 1.7.
    assert losses(build, "mlp", 1) == two


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder / "packed", cwd=folder)
    (archive,) = (folder / "packed").glob("baton-*.tar.gz")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    shutil.rmtree(folder / "packed")
    return (folder / archive.name.removesuffix(".tar.gz")).rename(folder / "moved here")


def test_the_archive_trains(unpacked, tmp_path):
    assert_trains(unpacked, tmp_path)


def test_the_archive_reads_tables_with_its_own_module(unpacked, tmp_path):
    pq.write_table(pa.table({"text": ["ab"]}), tmp_path / "a.parquet")
    env = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(tmp_path / "loaded")}
    assert call(unpacked / "bin/baton", "tokenize", "a.parquet", cwd=tmp_path, env=env) == "97 98\n"
    loaded = "".join(file.read_text() for file in tmp_path.glob("loaded.*"))
    assert f"calling init: {unpacked}/bin/../lib/baton/libbaton_tables.so" in loaded


def test_the_archive_is_whole_and_needs_no_checkout(unpacked):
    data = unpacked / "share/baton"
    assert "train_batch_size" in json.loads((data / "config.schema.json").read_text())["properties"]
    assert sorted(os.listdir(data / "presets")) == sorted(os.listdir(ROOT / "configs/presets"))
    assert "openmpi" in (data / "environment.yml").read_text()
    assert os.listdir(unpacked / "include") == ["baton"]
    texts = [file.read_text() for file in unpacked.glob("lib*/cmake/Baton/*")]
    for text in [*texts, call("ldd", unpacked / "bin/baton", cwd=unpacked)]:
        assert f"{ROOT}/" not in text
        assert f"{BUILD}/" not in text


@pytest.mark.parametrize(("cuda", "libtorch"), [(None, "cpu_mkl"), (13, "cuda130"), (12, "cuda129")])
def test_the_installed_environment_has_all_that_a_variant_needs(tmp_path, cuda, libtorch):
    script = tmp_path / "write.cmake"
    script.write_text(f"include(cmake/environment.cmake)\nbaton_write_environment({tmp_path}/all.yml)")
    variant = ["-DBATON_CUDA=ON", f"-DCUDAToolkit_VERSION_MAJOR={cuda}"] if cuda else []
    call("cmake", *variant, "-P", script, cwd=ROOT)
    packages = yaml.safe_load((tmp_path / "all.yml").read_text())["dependencies"]
    names = [package.partition("=")[0] for package in packages]
    assert len(set(names)) == len(names)
    assert libtorch in packages[names.index("libtorch")]
    assert "openmpi" in names and ("nccl" in names) == bool(cuda)


def test_an_outside_project_finds_the_package(unpacked, tmp_path):
    configure(unpacked / "share/baton/examples/library", tmp_path, prefixes=[unpacked])
    call("cmake", "--build", tmp_path, cwd=tmp_path)
    assert_mlp_learns(tmp_path)
    run_path = re.search(rb"moved here/lib/baton[:\0]", (tmp_path / "mlp").read_bytes())
    assert run_path, "the program would not find the module for tables"
    custom = losses(tmp_path, "custom_layer", 2)
    assert custom[-1] < 1  # Guessing gives ln 50 = 3.9.


SCALE_AS_A_MODULE = """#include <torch/torch.h>
struct ScaleModule : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return x * weight; }
  torch::Tensor weight = register_parameter("weight", torch::ones({4}));
};
"""


def test_the_manuals_layer_has_autograds_gradients(unpacked, tmp_path):
    """Builds the page's program as it is, and again with a module in place of its Layer."""
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)
    (program,) = (text for _, text in blocks if ": baton::Layer {" in text)
    (linking,) = (text for language, text in blocks if language == "cmake")
    before, after = program.split('scale_spec("scale", 4)')
    sources = {
        "written_out": program,
        "autograd": f'{SCALE_AS_A_MODULE}{before}baton::module_layer<ScaleModule>("scale"){after}',
    }
    project = "cmake_minimum_required(VERSION 3.25)\nproject(Manual LANGUAGES CXX)\n"
    for name, source in sources.items():
        (tmp_path / f"{name}.cpp").write_text(source)
        project += f"add_executable({name} {name}.cpp)\n{linking.replace('my_program', name)}"
    (tmp_path / "CMakeLists.txt").write_text(project)
    build = tmp_path / "build"
    configure(tmp_path, build, prefixes=[unpacked])
    call("cmake", "--build", build, cwd=build)

    two = losses(build, "written_out", 2)
    assert len(two) == 10
    assert two[-1] < two[0] / 10
    assert losses(build, "written_out", 1) == two
    assert losses(build, "autograd", 1) == pytest.approx(two, abs=1e-4)


def test_an_outside_project_fetches_the_source(git_url, tmp_path):
    source = shutil.copytree(ROOT / "examples/library", tmp_path / "source")
    build = tmp_path / "build"
    flags = ["-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON"]
    configure(source, build, f"-DBATON_GIT_URL={git_url}", *flags)

    # Neither project's settings reach the other.
    cache = cache_of(build)
    assert (cache["CMAKE_BUILD_TYPE"], cache["BATON_TESTS"], cache["BATON_INSTALL"]) == ("", "OFF", "OFF")
    assert not [key for key in cache if key.startswith(("CMAKE_UNITY", "CPACK"))]
    commands = {
        Path(c["file"]).name: c["command"].split()
        for c in json.loads((build / "compile_commands.json").read_text())
    }
    own = commands.pop("mlp.cpp")
    assert [word for word in own if "_deps" in word] == [f"-I{build}/_deps/baton-src/include"]
    assert not {"-Wshadow", "-O2", "-ffp-contract=off"} & set(own)
    assert "-O2" in commands["routines.cpp"]
    assert "-Werror" not in commands["routines.cpp"]

    if THOROUGH:  # It compiles all of Baton again.
        call("cmake", "--build", build, "--target", "mlp", "--parallel", os.cpu_count(), cwd=build)
        shutil.rmtree(build / "_deps")
        assert_mlp_learns(build)


@pytest.mark.skipif(not THOROUGH, reason="it compiles all of Baton again; set BATON_THOROUGH=1")
def test_a_clone_installs_and_is_no_longer_needed(git_url, tmp_path):
    clone = tmp_path / "clone"
    call("git", "clone", git_url, clone, cwd=tmp_path)
    configure(clone, clone / "build", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON")  # Which ccache has seen.
    call(
        "cmake",
        "--build",
        "build",
        "--parallel",
        os.cpu_count(),
        cwd=clone,
        env={"CCACHE_BASEDIR": str(clone)},
    )
    call("cmake", "--install", "build", "--prefix", tmp_path / "prefix", cwd=clone)
    shutil.rmtree(clone)
    assert_trains(tmp_path / "prefix", tmp_path)


def test_a_packagers_library_folder_stays_inside_the_prefix(tmp_path):
    configure(ROOT, tmp_path, "-DCMAKE_INSTALL_LIBDIR=lib64")
    assert '"${CMAKE_INSTALL_PREFIX}/lib64/cmake/Baton"' in (tmp_path / "cmake_install.cmake").read_text()


def test_a_build_needs_no_arrow(tmp_path):
    configure(ROOT, tmp_path, "-DBATON_TABLES=OFF")
    assert "baton_tables" not in (tmp_path / "build.ninja").read_text()


def test_the_conda_recipe_keeps_step_with_the_build():
    recipe = (ROOT / "cmake/conda/recipe.yaml").read_text()
    assert f'version: "{cache_of(BUILD)["CMAKE_PROJECT_VERSION"]}"' in recipe
    host = dict(re.findall(r"- (\S+) (\S+)", recipe.partition("  host:")[2].partition("  run:")[0]))
    pinned = dict(re.findall(r"- ([\w-]+)=([\d.]+)", (ROOT / "environment.yml").read_text()))
    for tool in ["gtest", "gxx_linux-64", "cmake", "ninja", "ccache"]:
        del pinned[tool]
    assert {name: version.removesuffix(".*") for name, version in host.items()} == pinned
