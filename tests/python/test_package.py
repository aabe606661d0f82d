"""The package as pip builds it, and its messages when a dependency is missing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("scikit_build_core")

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
QUICKLY = ["-Ccmake.define.HEARSAY_CUDA=OFF", "-Ccmake.define.CMAKE_C_FLAGS_RELEASE=-O0"]


def run(*command, cwd=None, **variables):
    """Runs a command as a user would, who has not pointed Python at the build tree."""
    unset = ("HEARSAY_LIBRARY", "PYTHONPATH")
    env = {name: value for name, value in os.environ.items() if name not in unset} | variables
    return subprocess.run(
        command, cwd=cwd, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def output_of(*command, cwd=None):
    result = run(*command, cwd=cwd)
    assert result.returncode == 0, result.stdout
    return result.stdout


def test_a_wheel_from_the_sdist_holds_the_library_and_the_command(root, command):
    make_sdist = f"import scikit_build_core.build as b; b.build_sdist({os.getcwd()!r})"
    output_of(sys.executable, "-c", make_sdist, cwd=root)
    output_of(*PIP, "wheel", *OFFLINE, *QUICKLY, *Path().glob("*.tar.gz"))
    (wheel,) = Path().glob("*.whl")
    version = output_of(command, "--version").split()[1]
    assert wheel.name.startswith(f"hearsay-{version}-py3-none-linux_")

    output_of(sys.executable, "-m", "venv", "--without-pip", "venv")
    output_of(*PIP, "--python", "venv/bin/python", "install", "--no-index", wheel)
    program = "import hearsay; s = hearsay.Session(None, 'algorithm.name=none'); "
    program += "print(f'mean {s.average([s.rank])}')"
    output = output_of("venv/bin/hearsay", "run", "-n", "2", "--", "venv/bin/python", "-c", program)
    assert output.count("mean [0.5]") == 2

    (package,) = Path("venv/lib").glob("*/site-packages/hearsay")
    sources = {path.relative_to(root / "python") for path in root.glob("python/**/*.py")}
    assert {path.relative_to(package.parent) for path in package.rglob("*.py")} == sources
    assert (package / "py.typed").exists()


def test_a_build_without_the_dependencies_says_what_to_install(root):
    nowhere = {"PKG_CONFIG_LIBDIR": os.getcwd(), "PKG_CONFIG_PATH": ""}
    result = run(*PIP, "wheel", *OFFLINE, *QUICKLY, root, **nowhere)
    assert result.returncode != 0
    assert "cannot find libfabric (1.11 or later) or Jansson" in result.stdout
    assert "conda install -c conda-forge pkg-config libfabric-devel jansson" in result.stdout


@pytest.mark.parametrize(
    "library, advice",
    [("libfabric.so.1", "conda-forge libfabric`"), ("libjansson.so.4", "conda-forge jansson`")],
)
def test_a_library_that_cannot_be_loaded_is_named_with_its_package(library, advice, command):
    """The copy needs a library whose name is misspelt, and so is not installed."""
    copy = Path(shutil.copy(os.environ["HEARSAY_LIBRARY"], "libhearsay.so")).absolute()
    absent = library[:-1] + "x"
    copy.write_bytes(copy.read_bytes().replace(library.encode(), absent.encode()))
    program = "import hearsay; hearsay.Session(None, 'algorithm.name=none')"
    variables = {"HEARSAY_LIBRARY": str(copy), "PYTHONPATH": os.environ["PYTHONPATH"]}
    result = run(command, "run", "-n", "2", "--", sys.executable, "-c", program, **variables)
    assert result.returncode == 1
    assert absent in result.stdout and advice in result.stdout
