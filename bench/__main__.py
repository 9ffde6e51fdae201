"""scanfleet's benchmarks. Each runs in a network namespace of its own, which has only loopback."""

from __future__ import annotations

import argparse
import signal
import sys

from bench.harness.processes import isolate
from bench.suites import (
    chart,
    commands,
    compare,
    everything,
    growth,
    interfaces,
    latency,
    lead,
    masks,
    memory,
    placement,
    relay,
    scaling,
    soak,
)
from bench.tables import generate

SUITES = {
    "all": everything,
    "tables": generate,
    "compare": compare,
    "lead": lead,
    "chart": chart,
    "latency": latency,
    "placement": placement,
    "scaling": scaling,
    "relay": relay,
    "soak": soak,
    "masks": masks,
    "interfaces": interfaces,
    "commands": commands,
    "growth": growth,
    "memory": memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    subparsers = parser.add_subparsers(dest="suite", required=True, metavar="SUITE")
    for name, module in SUITES.items():
        about = str(module.__doc__)
        module.add_arguments(subparsers.add_parser(name, help=about.splitlines()[0], description=about))
    args = parser.parse_args()
    if SUITES[args.suite] not in (everything, generate, lead, chart):
        isolate()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    SUITES[args.suite].run(args)


if __name__ == "__main__":
    main()
