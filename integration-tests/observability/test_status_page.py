from urllib.request import Request

import pytest
from playwright.sync_api import sync_playwright

from testkit import iceberg_orders, wait_until
from testkit.services import NO_PROXY, program

TOKEN = "the-operator-token"
MARKUP = "<img src=x onerror=alert(1)>"
# Chromium resolves no name, so that it reaches nothing but the address that a test gives it.
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-gpu"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens a member's page. Returns it, the response, and every URL that was requested."""

    def visit(member, password=TOKEN):
        context = browser.new_context(http_credentials={"username": "anyone", "password": password})
        context.set_default_timeout(120_000)
        page, requested = context.new_page(), []

        def answer(route):
            # The page reloads itself. "No Content" leaves it as it is while the test looks.
            route.fulfill(status=204) if requested else route.continue_()
            requested.append(route.request.url)

        page.route("**/*", answer)
        return page, page.goto(member.http_url), requested

    yield visit
    for context in browser.contexts:
        context.close()


@pytest.fixture
def fleet(start_fleet, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text('[tokens.alice]\nsecret = "the-token-of-alice"\nprefixes = ["s3://lake"]\n')
    return start_fleet(coordinator={"token": TOKEN, "config": config}, client={"token": TOKEN}, cluster_token="members")


def submit(fleet, table, **options):
    return fleet.cli.output("jobs", "submit", table.uri, **options).decode().strip()


def rows(page, table):
    """Each row's cells by their headings, by the row's first cell."""
    headings = page.locator(f"#{table} th").all_text_contents()
    cells = [row.locator("td").all_text_contents() for row in page.locator(f"#{table} tbody tr").all()]
    return {row[0]: dict(zip(headings, map(str.strip, row), strict=True)) for row in cells}


def test_workers_and_jobs_are_shown_with_no_outside_asset(fleet, table, visit):
    (coordinator,), lost = fleet.coordinators, table.files()[0]
    ready, finished, failed = (submit(fleet, table) for _ in range(3))
    tasks = fleet.cli.read("jobs", "fetch", finished).stats["tasks"]
    lost.path.unlink()
    fleet.cli.error("jobs", "fetch", failed)
    wait_until(lambda: {job["state"] for job in fleet.cli.lines("jobs", "list")} == {"ready", "finished", "failed"})
    fleet.assert_released()

    page, _, requested = visit(coordinator)
    assert set(requested) == {f"{coordinator.http_url}/"}
    assert page.locator("script, link, [src], form").count() == 0

    jobs = rows(page, "jobs")
    assert [jobs[job]["State"] for job in (ready, finished, failed)] == ["ready", "finished", "failed"]
    assert [jobs[job]["Tasks"] for job in (ready, finished)] == [f"0/{tasks}", f"{tasks}/{tasks}"]
    assert jobs[finished]["Rows"] == str(len(table.rows()))
    assert lost.uri in jobs[failed]["Scan"]

    worker, load = rows(page, "workers")["worker-0"], fleet.loads()["worker-0"]
    assert int(worker["Loads"]) == int(load["delete_loads"]) > 0
    assert worker["Deletes held"] == "0 B" != worker["Deletes idle"]


def test_table_names_filters_and_errors_are_escaped(fleet, table, visit):
    marked = iceberg_orders(table.path.with_name(MARKUP), uri=f"s3://lake/{MARKUP}")
    where = f"note <> '{MARKUP}'"
    job = submit(fleet, marked, where=where)
    marked.files()[0].path.unlink()
    fleet.cli.error("jobs", "fetch", job)
    wait_until(lambda: fleet.cli.lines("jobs", "list")[0]["state"] == "failed")

    page, response, _ = visit(fleet.coordinators[0])
    scan = rows(page, "jobs")[job]["Scan"]
    assert scan.startswith(marked.uri + where) and marked.files()[0].uri in scan
    assert page.locator("img").count() == 0
    assert "default-src 'none'" in response.headers["content-security-policy"]


def test_the_page_needs_a_token_and_shows_only_its_jobs(fleet, table, visit):
    (coordinator,) = fleet.coordinators
    operators, alices = submit(fleet, table), submit(fleet, table, token="the-token-of-alice")

    for password in ["", "wrong", "members"]:
        page, response, _ = visit(coordinator, password)
        assert response.status == 401 and operators not in page.content()
    assert list(rows(visit(coordinator, "the-token-of-alice")[0], "jobs")) == [alices]

    with NO_PROXY.open(Request(coordinator.http_url, headers={"Authorization": f"Bearer {TOKEN}"}), timeout=60) as page:
        assert operators in page.read().decode()
