"""The server, its API and the other outputs for programs. test_browser.py has what needs a browser."""

import http.client
import io
import json
import sqlite3
import threading
import zipfile
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families

from conftest import HOSTILE, NASTY_SETTING, wait_until

PAGES = ["/", "/runs", "/devices", "/coverage"]
FAILS = "sys.exit(int(os.environ.get('CODE', 0)))"


def get(url, path, status=200, **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        body = response.read()
    assert response.status == status, (path, body)
    return body


@pytest.fixture
def webhook():
    hook = SimpleNamespace(messages=[], answer=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            hook.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            hook.answer.wait()
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        hook.flag = f"--notify=json://user:sesame@127.0.0.1:{server.server_port}/"
        hook.answer.set()
        yield hook
        hook.answer.set()
        server.shutdown()


def test_an_empty_store_says_what_to_type_and_is_not_created(lab):
    url = lab.dashboard()
    assert all(b"hcqfuzz run --for 10m" in get(url, page) for page in PAGES)
    assert json.loads(get(url, "/api/bugs")) == [] and not (lab.folder / "runs").exists()


def test_the_api_and_metrics_agree_with_the_command_line(lab):
    flag = lab.spec(FAILS)
    for code in (0, 3, 3, 4):
        lab.fuzz(flag, f"--set=CODE={code}")
    url = lab.dashboard()

    def ids(path):
        return [item["id"] for item in json.loads(get(url, path))]

    assert json.loads(get(url, "/api/bugs")) == lab.json("bugs")
    assert json.loads(get(url, "/api/bugs/b1")) == lab.json("show", "b1")
    assert json.loads(get(url, "/api/runs/r1")) == lab.json("show", "r1")
    assert ids("/api/runs?verdict=crash&sort=oldest&size=2&page=2") == ["r4"]
    assert (ids("/api/runs?bug=b1&device=CPU"), ids("/api/bugs?q=with+4"), ids("/api/devices")) == (
        ["r3", "r2"], ["b2"], ["CPU"]
    )  # fmt: skip
    assert ids("/api/bugs?q=crash&state=unresolved") == ["b1", "b2"]
    samples = [s for family in text_string_to_metric_families(get(url, "/metrics").decode()) for s in family.samples]
    assert {s.labels["verdict"]: s.value for s in samples if s.name == "hcqfuzz_runs_total"} == {"pass": 1, "crash": 3}
    assert {"b1/report.md", "b1/repro.sh"} <= set(
        zipfile.ZipFile(io.BytesIO(get(url, "/bugs/b1/report.zip"))).namelist()
    )
    assert not (lab.folder / "runs/reports").exists()
    for path in ("/?page=0", "/?sort=x", "/runs?size=1001", "/api/runs?page=%C2%B2", "/runs/r2?line=x"):
        assert b"must be" in get(url, path, 400)
    for path in ("/bugs/b9", "/runs/r" + "9" * 30, "/runs?bug=x", "/api/bugs/r1", "/nothing"):
        get(url, path, 404)


def test_a_value_whose_runs_were_unsupported_is_told_from_one_that_was_never_tried(lab):
    event = '{"event": "failure", "verdict": "unsupported", "title": "refused"}'
    flag = lab.spec(f"print({event!r}, file=open(os.environ['HCQFUZZ_EVENTS'], 'w')); sys.exit(1)")
    lab.fuzz(flag, "--set=MODE=1", runs=2)
    assert b"unsupported in 2 of the latest runs" in get(lab.dashboard(), "/coverage")


def test_a_daemon_that_has_gone_quiet_is_shouted_about(lab):
    daemon = lab.start("run", lab.spec("print(1); time.sleep(600)"), "--jobs=1")
    url = lab.dashboard()
    wait_until(lambda: b"busy" in get(url, "/devices"))
    assert b'class="alarm ' not in get(url, "/")
    daemon.send_signal(19)  # SIGSTOP
    with closing(sqlite3.connect(lab.folder / "runs/hcqfuzz.db")) as db, db:
        db.execute("UPDATE daemons SET seen = seen - 300")
    assert b"has gone quiet" in get(url, "/") and "has gone quiet" in lab.call("status").stdout
    assert b"hcqfuzz_daemons 0" in get(url, "/metrics")


def test_hostile_text_is_harmless_in_every_output(lab, webhook):
    flags = [lab.spec(HOSTILE), NASTY_SETTING, "--runs=1", "--junit=junit.xml", webhook.flag]
    shown = [lab.call(*words) for words in (["run", *flags], ["minimize", "b1"], ["status"], ["show", "b1"], ["bugs"])]
    texts = [done.stdout + done.stderr for done in shown] + [(lab.folder / "junit.xml").read_text()]
    texts += [webhook.messages[0]["title"] + webhook.messages[0]["message"]]
    url = lab.dashboard()
    pages = [get(url, path).decode() for path in (*PAGES, "/bugs/b1", "/runs/r1", "/runs/r1?q=%22%3E%3Cscript%3E%1b")]
    texts += [get(url, path).decode() for path in ("/metrics", "/api/runs", "/api/bugs/b1", "/bugs/b1/report.md")]
    assert all(text.replace("\n", "").isprintable() for text in texts + pages)
    assert not any(markup in page for page in pages for markup in ("<script>", "<img", "<b id"))
    assert "&lt;script&gt;" in pages[0] and "{{7*7}}" in pages[-2]
    assert "<script>" in ElementTree.parse(lab.folder / "junit.xml").find(".//failure").get("message")


def test_no_url_reaches_a_file_outside_the_store(lab):
    secret = lab.write("secret", "sesame")
    lab.fuzz(lab.spec(f"os.symlink({str(secret)!r}, os.environ['HCQFUZZ_FOLDER'] + '/kernel.py'); sys.exit('no')"))
    url = lab.dashboard()
    assert get(url, "/runs/r1/files/stderr.log") == b"no\n"
    for path in ("/runs/r1/files/kernel.py", "/runs/r1/files/..%2f..%2f..%2fsecret", f"/static/../../../../..{secret}"):
        get(url, path, 404)
    for path in ("/runs/r1?log=kernel.py", f"/runs/r1?log={secret}", "/bugs/b1/report.md"):
        assert b"sesame" not in get(url, path)


def test_foreign_hosts_and_missing_tokens_are_refused(lab):
    assert "HCQFUZZ_TOKEN" in lab.error("dashboard", "--host=0.0.0.0")
    assert "at least 16" in lab.error("dashboard", env={"HCQFUZZ_TOKEN": "short"})
    token = "0123456789abcdef"
    url = lab.dashboard("--allow-host=lab.example", env={"HCQFUZZ_TOKEN": token})
    assert "in use" in lab.error("dashboard", f"--port={urlsplit(url).port}")
    for path in ("/", "/metrics", "/static/page.js", "/api/bugs?token=%C3%A9"):
        get(url, path, 401, Authorization="Bearer wrong")
    get(url, f"/?token={token}", 303)
    get(url, "/", Cookie=f"hcqfuzz-token={token}", Host="LAB.example:80")
    for host in ("evil.example", "localhost.evil.example", "localhost:1@evil.example", ""):
        get(url, "/", 400, Authorization=f"Bearer {token}", Host=host)


def test_junit_has_each_run(lab):
    flags = [lab.spec("pass", "Good"), lab.spec("sys.exit(3)", "Bad"), "--junit=out/junit.xml"]
    lab.fuzz(*flags, runs=2)
    suite = ElementTree.parse(lab.folder / "out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert {case.get("classname"): len(case) for case in suite} == {"Good": 0, "Bad": 1}
    assert "Is a directory" in lab.error("run", "--junit=out")


def test_each_new_bug_and_regression_is_announced_once(lab, webhook):
    flag = lab.spec("sys.exit(0 if os.path.exists('fixed') else 3)")
    lab.fuzz(flag, webhook.flag, runs=3)
    fixed = lab.write("fixed", "")
    lab.call("verify")
    fixed.unlink()
    lab.fuzz(flag, webhook.flag, runs=3)
    assert [m["title"] for m in webhook.messages] == ["hcqfuzz: new bug b1, crash", "hcqfuzz: regressed bug b1, crash"]
    assert not any(b"sesame" in file.read_bytes() for file in (lab.folder / "runs").rglob("*") if file.is_file())
    assert "sesame" not in lab.error("run", "--notify=nonsense://sesame")


def test_a_title_calls_nobody_in_a_chat(lab, webhook):
    lab.fuzz(lab.spec("sys.exit('@everyone <!channel> [here](there)')"), webhook.flag)
    assert "@ everyone < !channel> [here] (there)" in webhook.messages[0]["message"]


def test_a_quarantine_is_announced_and_shown(lab, webhook):
    source = """
        from hcqfuzz import DeviceSpec
        class BROKEN(DeviceSpec):
            scale = "small"
            def pin(self, target, cards): return {"CC": "false"}
    """
    lab.fuzz(f"--specs={lab.write('broken.py', source)}", "--device=BROKEN", lab.spec("sys.exit(3)"), webhook.flag)
    assert sum(message["title"].endswith("is quarantined") for message in webhook.messages) == 1
    lab.call("devices", "drain", "BROKEN", "--specs=broken.py")
    with closing(sqlite3.connect(lab.folder / "runs/hcqfuzz.db")) as db, db:
        later = (
            "INSERT INTO daemons (command, host, boot, pid, started, seen, ended) VALUES ('run', '', '', 1, 0, 0, 0)"
        )
        db.executemany(later, [()] * 30)
    assert b"failed its known-answer test" in get(url := lab.dashboard(), "/devices")
    assert json.loads(get(url, "/api/devices"))[0]["state"] == "quarantined"
    assert "was drained and quarantined" in lab.call("devices", "release", "BROKEN", "--specs=broken.py").stdout
    lab.call("reproduce", "b1", status=1)  # which finds the file of its device by itself


def test_a_notifier_that_never_answers_holds_nothing_up(lab, webhook):
    webhook.answer.clear()
    assert len(lab.fuzz(lab.spec("sys.exit(3)"), webhook.flag, runs=5)) == 5 and webhook.messages
