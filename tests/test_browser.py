import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from conftest import HOSTILE, NASTY_SETTING
from test_devices import SIMULATED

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
    assert page.evaluate("navigator.clipboard.readText()") == f"hcqfuzz reproduce b2 --dir {lab.folder}/runs"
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


def test_the_page_says_when_it_is_behind_and_catches_up(lab, page):
    lab.fuzz(lab.spec("sys.exit(3)"))
    page.goto((url := lab.dashboard()) + "bugs/b1")
    page.locator("h1").select_text()
    lab.call("ignore", "b1", "--reason=known")
    expect(page.locator("#heading")).to_have_class("held")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#heading")).to_contain_text("ignored")

    page.goto(url)
    page.locator("[name=verdict]").select_option("hang")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_text("No bug fits")).to_be_visible()
    page.go_back()
    expect(page.locator("[name=verdict]")).to_have_value("")


def test_a_log_reads_as_in_a_terminal_and_no_page_is_wider_than_a_phone(lab, page):
    script = r"""
        sys.stderr.write("10%\r50%\r\x1b[32mdone\x1b[0m\n" + "hit\n" * 526)
        sys.exit("a" * 300)
    """
    lab.fuzz(lab.spec(script), "--set=LONG=" + "x" * 70)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((url := lab.dashboard()) + "runs/r1?line=1")
    expect(page.locator(".log div").first).to_have_text("3done")
    page.goto(url + "runs/r1?q=hit")
    expect(page.get_by_text("526 lines found")).to_be_visible()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".log div")).to_have_count(226)
    for path in ("", "bugs/b1", "runs/r1", "runs", "devices", "coverage", "matrix"):
        page.goto(url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path


def test_a_device_fault_leads_from_its_card_to_the_line_of_the_kernel_log(lab, page):
    lab.write("sim.py", SIMULATED), lab.write("kern.log", "")
    script = "open('kern.log', 'a').write('NVRM: Xid (PCI:0000:02:00): 31, MMU fault\\n')"
    lab.fuzz("--specs=sim.py", "--device=SIM:1", lab.spec(script), "--kernel-log=kern.log")
    page.goto(lab.dashboard() + "devices")
    page.get_by_role("link", name="b1", exact=True).click()
    expect(page.locator("h1")).to_have_text("Xid 31: memory page fault")
    expect(page.locator("#facts")).to_contain_text("SIM:1")
    expect(page.locator("#evidence")).to_contain_text("MMU fault")
    page.locator("#evidence").get_by_role("link", name="r1").click()
    expect(page.locator(".log .at")).to_contain_text("Xid (PCI:0000:02:00): 31")
