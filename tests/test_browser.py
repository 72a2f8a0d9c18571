import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from conftest import HOSTILE, NASTY_SETTING

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
LONG_LOG = """
for number in range(2000): print("line", number, file=sys.stderr)
import atexit; atexit.register(lambda: [print("noise at exit", file=sys.stderr) for _ in range(500)])
raise ValueError("the needle")
"""


@pytest.fixture
def page():
    problems = []
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text) if message.type == "error" else None)
        page.on("request", lambda request: "//127.0.0.1:" in request.url or problems.append(request.url))
        yield page
        browser.close()
    assert not problems


def test_from_the_overview_to_a_bug_to_its_log_by_keyboard(lab, page):
    lab.fuzz(lab.spec("sys.exit(3)", "Other"))
    lab.fuzz(lab.spec(LONG_LOG))
    page.goto(lab.dashboard())
    expect(page.locator("#bugs tbody tr")).to_have_count(2)
    page.keyboard.type("/needle\n")
    expect(page.locator("#bugs tbody tr")).to_have_count(1)
    assert "q=needle" in page.url
    page.get_by_role("link", name="b2", exact=True).press("Enter")
    page.get_by_role("button", name="Copy").press("Enter")
    assert page.evaluate("navigator.clipboard.readText()") == "hcqfuzz reproduce b2"
    page.locator("#evidence").get_by_role("link", name="r2").press("Enter")
    expect(page.locator(".log .at")).to_contain_text("ValueError: the needle")
    expect(page.locator(".log .at")).to_be_in_viewport()
    page.keyboard.type("/line 1234\n")
    page.locator(".log").get_by_role("link", name="1235").first.wait_for()
    expect(page.locator(".log div")).to_have_text(["1235line 1234"])


def test_a_new_failure_arrives_without_a_reload_and_stays_text(lab, page):
    page.goto(lab.dashboard())
    expect(page.get_by_text("Nothing has run here yet")).to_be_visible()
    page.evaluate("window.sameLoad = true")
    page.get_by_role("searchbox").fill("half typed")
    lab.fuzz(lab.spec(HOSTILE), NASTY_SETTING)
    expect(page.locator("#bugs")).to_contain_text("<script>window.hacked=1</script>")
    expect(page.get_by_role("searchbox")).to_have_value("half typed")
    assert page.evaluate("window.sameLoad && !window.hacked")
    for path in ("bugs/b1", "runs/r1", "runs", "devices", "coverage"):
        page.goto(page.evaluate("location.origin") + "/" + path)
        assert page.evaluate("!window.hacked && !document.querySelector('#injected, main img, main script')")


def test_a_training_run_shows_its_loss_beside_the_reference(lab, page):
    lab.train()
    page.goto(lab.dashboard() + "runs/r1")
    chart = page.get_by_role("img", name="Loss by step")
    ours, reference = (chart.locator(f".serie-{number} .dot").all() for number in (0, 1))
    assert len(ours) == len(reference) == 3
    for one, other in zip(ours, reference, strict=True):
        assert float(one.get_attribute("cy")) == pytest.approx(float(other.get_attribute("cy")), abs=1)
