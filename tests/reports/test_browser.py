"""In a real browser, a hostile report runs no script and requests nothing."""

import os
import re
import shutil
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from sakshi.adapters.inert import inert
from sakshi.adapters.reports.render import render
from tests.reports.samples import hostile, mixed, poisoned

# The report as it is, with each defence alone, and with neither, to show that the attack works.
VARIANTS = ("whole", "escaping", "policy", "neither")
STYLED = "document.title += ' width:' + getComputedStyle(frames[0].document.body).maxWidth"


def variant(name: str, origin: str) -> str:
    attack = hostile(f"{origin}/hit/{name}")
    page = render("html", poisoned(mixed(), attack), None)
    if name in ("escaping", "neither"):
        page = re.sub("<meta http-equiv.*", "", page)
    if name in ("policy", "neither"):
        page = page.replace("<main>", "<main>" + inert(attack))
    return page


def chromium() -> str:
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    return str(found)


def title_of(url: str, browser: str, profile: Path) -> str:
    root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [
        browser,
        *["--no-sandbox"] * root,
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={profile}",
        *("--dump-dom", url),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=90).stdout
    return dom.partition("<title>")[2].partition("</title>")[0]


def test_hostile_text_runs_no_script_and_requests_nothing(tmp_path: Path) -> None:
    browser = chromium()
    pages: dict[str, str] = {}
    requested: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            requested.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(pages.get(self.path, "").encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        origin = f"http://127.0.0.1:{server.server_port}"
        pages.update({f"/{name}": variant(name, origin) for name in VARIANTS})
        frames = "".join(f"<iframe src=/{name}></iframe>" for name in VARIANTS)
        pages["/"] = f'<title>test</title><body onload="{STYLED}">{frames}'
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            title = title_of(origin, browser, tmp_path)
        finally:
            server.shutdown()

    # The width shows that the policy admits the page's own style sheet.
    assert title == f"test ran:{origin}/hit/neither width:992px"
    assert set(requested) - {"/favicon.ico"} == {*pages, "/hit/neither/img", "/hit/neither/css"}
