"""Installs the last commit in each of the documented ways, outside the checkout, and scans a table with it.

The three builds share a target directory, so the dependencies are compiled as few times as cargo allows. To keep it
between runs, name one in SCANFLEET_RELEASE_TARGET.
"""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from testkit import assert_same_rows, clean_environment, iceberg_orders
from testkit.cli import CHECKOUT

BUILD_DEADLINE_SECONDS = 2 * 3600
SCAN = """
import importlib.metadata, pathlib, sys
import pyarrow as pa, scanfleet

package = pathlib.Path(scanfleet.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
assert scanfleet.__version__ == importlib.metadata.version("scanfleet")
scan = scanfleet.scan(sys.argv[1])
with pa.ipc.new_stream(sys.stdout.buffer, scan.schema) as writer:
    writer.write_table(scan.to_arrow())
"""


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    assert not directory.is_relative_to(CHECKOUT)
    return directory


@pytest.fixture(scope="module")
def run(outside):
    """Runs a command that must succeed, with nothing of the checkout in its environment but the toolchain."""
    env = {name: value for name, value in clean_environment().items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    env["PATH"] = os.pathsep.join(path for path in os.get_exec_path() if Path(path) != CHECKOUT / ".tools/venv/bin")
    env["CARGO_TARGET_DIR"] = os.environ.get("SCANFLEET_RELEASE_TARGET", str(outside / "target"))

    def run(*command, cwd=outside):
        arguments = list(map(str, command))
        return subprocess.check_output(arguments, env=env, cwd=cwd, timeout=BUILD_DEADLINE_SECONDS)

    return run


@pytest.fixture(scope="module")
def clone(run, outside):
    """Only what is committed. It gets a branch, since a checkout in CI may have none."""
    run("git", "clone", "--quiet", CHECKOUT, outside / "source")
    run("git", "checkout", "--quiet", "-B", "release", cwd=outside / "source")
    return outside / "source"


@pytest.fixture(scope="module")
def table(outside):
    return iceberg_orders(outside / "orders", partition_by=["region"])


def environment_with(run, directory, requirement):
    """The Python of a new virtual environment."""
    run(sys.executable, "-m", "venv", directory)
    run(directory / "bin" / "python", "-m", "pip", "install", "--quiet", requirement)
    return directory / "bin" / "python"


def assert_has_the_rows(stream, table):
    assert_same_rows(pa.ipc.open_stream(stream).read_all(), table.rows())


def test_the_wheel(run, clone, table, tmp_path):
    builder = environment_with(run, tmp_path / "builder", "maturin>=1.9,<2")
    run(builder.with_name("maturin"), "build", "--release", "--interpreter", builder, "--out", tmp_path, cwd=clone)
    (wheel,) = tmp_path.glob("scanfleet-*-abi3-*.whl")
    python = environment_with(run, tmp_path / "user", wheel)
    assert_has_the_rows(run(python, "-I", "-c", SCAN, table), table)


def test_pip_install_from_git(run, clone, table, tmp_path):
    python = environment_with(run, tmp_path / "user", f"git+{clone.as_uri()}")
    assert_has_the_rows(run(python, "-I", "-c", SCAN, table), table)


def test_cargo_install_from_git(run, clone, table, tmp_path):
    run("cargo", "install", "--locked", "--git", clone.as_uri(), "--root", tmp_path, "scanfleet-cli")
    assert_has_the_rows(run(tmp_path / "bin" / "scanfleet", "scan", table, "--format=arrow"), table)
