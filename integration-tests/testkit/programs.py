"""Runs the examples, and the Python snippets of the README and the docs, as a user would."""

import contextlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass

import pyarrow.compute as pc

from testkit.cli import CHECKOUT, clean_environment
from testkit.s3 import S3Endpoint
from testkit.server import Server

EXAMPLES = CHECKOUT / "examples"
DEADLINE_SECONDS = 300
DOCUMENTED_SERVER = "grpc://localhost:8815"
DOCUMENTED_BUCKET = "s3://lake/"


def python_environment(extra=None):
    path = os.pathsep.join(map(str, [CHECKOUT / "python", CHECKOUT / "integration-tests"]))
    return clean_environment({"PYTHONPATH": path, **(extra or {})})


def run(*command, env=None, cwd=None):
    """The standard output of a program that must succeed."""
    done = subprocess.run(
        list(map(str, command)),
        env=python_environment(env),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
    )
    assert done.returncode == 0, f"exit {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def run_python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def large_orders_line(table):
    """What every example prints."""
    return f"{table.rows().filter(pc.field('amount') >= 50).num_rows} large orders"


@dataclass
class Page:
    """Snippets of one page, which run in order in one program."""

    name: str
    snippets: list[str]


def pages(engine=None):
    """The snippets that use `engine` (ray or spark), or else those that use neither."""
    found = []
    for path in [*CHECKOUT.glob("README.md"), *sorted(CHECKOUT.glob("docs/*.md"))]:
        snippets = re.findall(r"^```python\n(.*?)^```$", path.read_text(), re.MULTILINE | re.DOTALL)
        if chosen := [snippet for snippet in snippets if _engine(snippet) == engine]:
            found.append(Page(path.name, chosen))
    return found


def _engine(snippet):
    if re.search(r"\bimport ray\b|\.to_ray\(", snippet):
        return "ray"
    return "spark" if "pyspark" in snippet else None


def write_demo(directory):
    """What `make demo` leaves behind, and the same table as s3://lake/orders."""
    run_python(EXAMPLES / "make_table.py", directory / "demo" / "orders")
    run_python(EXAMPLES / "make_table.py", directory / "lake" / "orders", f"--uri={DOCUMENTED_BUCKET}orders")


def run_page(page, directory, env=None):
    """Runs in `directory`, which `write_demo` has filled, with a server and a store of its own."""
    source = "\n".join(page.snippets)
    for url in re.findall(r"[\w+]+://[^\s\"']*", source):
        assert url == DOCUMENTED_SERVER or url.startswith(DOCUMENTED_BUCKET), f"{page.name}: no test can serve {url}"
    with (
        S3Endpoint({"lake": directory / "lake"}) as s3,
        contextlib.chdir(directory),
        Server(allow=[directory, DOCUMENTED_BUCKET], env=s3.env) as server,
    ):
        program = directory / "snippets.py"
        program.write_text(source.replace(DOCUMENTED_SERVER, server.url))
        return run_python(program, env=s3.env | (env or {}))
