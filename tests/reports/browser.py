"""Real Chromium, driven through its DevTools protocol. It can reach only this machine."""

import asyncio
import os
import shutil
import subprocess
from base64 import b64decode
from contextlib import contextmanager
from itertools import count

import aiohttp

from tests.support.cli import missing

_KEYS = {"Tab": (9, ""), "Enter": (13, "\r")}


class Tab:
    def __init__(self, wait, socket):
        self._wait, self._socket, self._ids = wait, socket, count()
        self.requests = []
        self.send("Page.enable")
        self.send("Network.enable")
        self.send("Performance.enable")
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)

    def send(self, method, then=None, **params):
        """The answer, once it and the event named `then` have both come."""
        number, answer = next(self._ids), None
        self._wait(self._socket.send_json({"id": number, "method": method, "params": params}))
        while answer is None or then:
            message = self._wait(self._socket.receive_json(timeout=120))
            if message.get("method") == "Network.requestWillBeSent":
                self.requests.append(message["params"]["request"]["url"])
            then = None if message.get("method") == then else then
            answer = message if message.get("id") == number else answer
        assert "error" not in answer, answer
        return answer["result"]

    def emulate(self, width=1200, scheme="light", media="screen", height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.send("Emulation.setEmulatedMedia", media=media, features=features)

    def open(self, url):
        self.requests.clear()
        self.send("Page.navigate", "Page.loadEventFired", url=url)

    def run(self, script):
        """DevTools may run a script in a page that may run none of its own."""
        ran = self.send(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in ran, ran
        return ran["result"].get("value")

    def press(self, key):
        code, text = _KEYS[key]
        for phase in ("keyDown", "keyUp"):
            described = {"key": key, "code": key, "windowsVirtualKeyCode": code, "text": text}
            self.send("Input.dispatchKeyEvent", type=phase, **described)

    def metric(self, name):
        metrics = self.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == name)

    def picture(self):
        return b64decode(self.send("Page.captureScreenshot")["data"])

    def printed(self):
        return b64decode(self.send("Page.printToPDF")["data"])


@contextmanager
def chromium(profile):
    command = [
        shutil.which("chromium") or shutil.which("chromium-browser") or missing("Chromium"),
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
        *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
        *(f"--user-data-dir={profile}", "--remote-debugging-port=0", "about:blank"),
    ]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process,
        asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner,
    ):
        wait = runner.get_loop().run_until_complete
        http = wait(_client())
        try:
            address = next(line for line in process.stderr if "ws://" in line).split("/")[2]
            process.stderr.close()  # or it would fill, and stall the browser
            yield Tab(wait, wait(_new_tab(http, address)))
        finally:
            wait(http.close())
            process.terminate()


async def _client():
    return aiohttp.ClientSession()


async def _new_tab(http, address):
    async with http.put(f"http://{address}/json/new") as response:
        made = await response.json()
    return await http.ws_connect(made["webSocketDebuggerUrl"], max_msg_size=0)
