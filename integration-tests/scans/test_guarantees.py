"""docs/guarantees.md must not outlive the tests that it cites."""

import re

from testkit.cli import CHECKOUT


def exists(file, name):
    path = CHECKOUT / ("integration-tests" if file.endswith(".py") else "") / file
    return path.is_file() and (not name or re.search(rf"\b(def|class|fn) {name}\b", path.read_text()))


def test_every_cited_test_exists():
    cited = re.findall(r"`([\w/]+\.(?:py|rs))(?:::(\w+))?`", (CHECKOUT / "docs" / "guarantees.md").read_text())
    assert cited and [citation for citation in cited if not exists(*citation)] == []
