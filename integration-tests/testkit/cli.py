"""Runs the scanfleet binary."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

DEADLINE_SECONDS = 120
CHECKOUT = Path(__file__).resolve().parents[2]


def binary() -> str:
    path = Path(os.environ.get("SCANFLEET", CHECKOUT / "target" / "debug" / "scanfleet"))
    assert path.is_file(), f"{path} does not exist: run `cargo build`, or name the binary in SCANFLEET"
    return str(path.resolve())


def clean_environment(extra: Mapping[str, object] | None = None) -> dict[str, str]:
    """The environment without the developer's own scanfleet, cloud and proxy settings."""
    prefixes = ("SCANFLEET_", "AWS_", "AZURE_", "GOOGLE_", "OTEL_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(prefixes) and not k.upper().endswith("_PROXY")}
    return kept | {name: str(value) for name, value in (extra or {}).items()}


def flags(options: Mapping[str, object]) -> list[str]:
    """`as_of="x"` is `--as-of=x` and `direct=True` is `--direct`. Lists are joined by commas; None is left out."""
    arguments = []
    for name, value in options.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        if value is True:
            arguments.append(flag)
        elif value is not None and value is not False:
            arguments.append(f"{flag}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}")
    return arguments


@dataclass(frozen=True)
class Result:
    rows: pa.Table
    stats: dict[str, Any]


class Cli:
    """Keyword arguments become flags. Those given here, such as `server`, are added to every command."""

    def __init__(self, env: Mapping[str, object] | None = None, **options: object) -> None:
        self.env, self.options = dict(env or {}), options

    def using(self, env: Mapping[str, object] | None = None, **options: object) -> "Cli":
        return Cli({**self.env, **(env or {})}, **self.options | options)

    def tuned(self, **tuning: object) -> "Cli":
        return self.using({f"SCANFLEET_TUNING__{name.upper()}": value for name, value in tuning.items()})

    def command(self, *arguments: object, **options: object) -> list[str]:
        return [binary(), *map(str, arguments), *flags(self.options | options)]

    def start(self, *arguments: object, **options: object) -> "subprocess.Popen[bytes]":
        command, env = self.command(*arguments, **options), clean_environment(self.env)
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def run(self, *arguments: object, **options: object) -> "subprocess.CompletedProcess[bytes]":
        command, env = self.command(*arguments, **options), clean_environment(self.env)
        return subprocess.run(command, env=env, capture_output=True, timeout=DEADLINE_SECONDS, check=False)

    def output(self, *arguments: object, **options: object) -> bytes:
        """The standard output of a command that must succeed."""
        done = self.run(*arguments, **options)
        assert done.returncode == 0, f"exit {done.returncode}: {done.stderr.decode()}"
        return done.stdout

    def error(self, *arguments: object, **options: object) -> str:
        """The message of a command that must fail in good order."""
        done = self.run(*arguments, **options)
        message = done.stderr.decode()
        assert done.returncode == 1, f"exit {done.returncode}: {message}"
        assert "error: " in message and "panicked" not in message, message
        return message

    def read(self, *arguments: object, **options: object) -> Result:
        """The rows and statistics of `scan`, `changes`, `masks` or `jobs fetch`."""
        with tempfile.TemporaryDirectory() as directory:
            stats = Path(directory) / "stats.json"
            stream = self.output(*arguments, format="arrow", stats=stats, **options)
            return Result(pa.ipc.open_stream(stream).read_all(), json.loads(stats.read_text()))

    def lines(self, *arguments: object, **options: object) -> list[Any]:
        """The records of a listing, such as `snapshots` or `workers`."""
        return [json.loads(line) for line in self.output(*arguments, format="jsonl", **options).splitlines()]

    def scan(self, table: object, **options: object) -> Result:
        return self.read("scan", table, **options)

    def count(self, table: object, **options: object) -> int:
        return int(self.output("count", table, **options))

    def explain(self, table: object, **options: object) -> Any:
        return json.loads(self.output("explain", table, format="json", **options))
