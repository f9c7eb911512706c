"""Headless Chromium, driven through its DevTools pipe. Only 127.0.0.1 resolves in it."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

from .programs import DEADLINE_S, wait_until

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--no-proxy-server",
]


class Browser:
    def __init__(self, folder):
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        assert program, "Chromium is missing: run `make test-monitoring`"
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # or it refuses to start
        on_pipes = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        with (Path(folder) / "log.txt").open("wb") as log:
            self.process = subprocess.Popen(
                [*on_pipes, program, *FLAGS, *as_root, f"--user-data-dir={folder}/profile"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self.last_id = 0
        self.unread = b""
        self.events = []

    def call(self, method, session=None, **params):
        self.last_id += 1
        message = {"id": self.last_id, "method": method, "params": params}
        message |= {"sessionId": session} if session else {}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != self.last_id:
            self.events.append(answer)
        assert "error" not in answer, f"{method}: {answer['error']}"
        return answer["result"]

    def receive(self):
        while b"\0" not in self.unread:
            piece = self.process.stdout.read1(1 << 20)
            assert piece, "Chromium exited"
            self.unread += piece
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def close(self):
        self.process.stdin.close()  # it exits with its pipe
        self.process.stdout.read()
        self.process.wait(DEADLINE_S)


class Tab:
    def __init__(self, browser, url):
        self.browser = browser
        self.target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=self.target, flatten=True)
        self.session = attached["sessionId"]
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.emulate()
        self.open(url)

    def call(self, method, **params):
        return self.browser.call(method, self.session, **params)

    def open(self, url):
        self.call("Page.navigate", url=url)

    def emulate(self, width=1200, dark=False, scale=1):
        screen = {"width": width, "height": 800, "deviceScaleFactor": scale, "mobile": width < 600}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def each(self, selector, function):
        """The results of a JavaScript function on every visible match."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.filter(node => node.checkVisibility()).map({function})")

    def text(self, selector):
        return "\n".join(self.each(selector, "node => node.innerText")).replace("\xa0", " ")

    def wait_for(self, selector, text):
        wait_until(lambda: text in self.text(selector), f"{text!r} in {selector}")

    def click(self, selector):
        """With the mouse, once it is there and enabled."""
        middle = """node => {
            node.scrollIntoView({block: "center"});
            const {x, y, width, height} = node.getBoundingClientRect();
            return {x: x + width / 2, y: y + height / 2};
        }"""
        [point] = wait_until(lambda: self.each(f"{selector}:enabled", middle), selector)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)

    def type(self, selector, text):
        self.click(selector)
        self.call("Input.insertText", text=text)

    def screenshot(self, path):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        shot = self.call(
            "Page.captureScreenshot", clip=size | {"scale": 1}, captureBeyondViewport=True
        )
        Path(path).write_bytes(base64.b64decode(shot["data"]))

    def events(self, method):
        self.evaluate("0")  # reads what has arrived
        wanted = (self.session, method)
        heard = self.browser.events
        return [
            each["params"] for each in heard if (each.get("sessionId"), each["method"]) == wanted
        ]

    def requests(self):
        return [event["request"]["url"] for event in self.events("Network.requestWillBeSent")]

    def errors(self):
        """Uncaught exceptions and policy violations. An HTTP error is not one."""
        entries = [event["entry"] for event in self.events("Log.entryAdded")]
        logged = [e for e in entries if e["level"] == "error" and e["source"] != "network"]
        return logged + self.events("Runtime.exceptionThrown")

    def close(self):
        self.browser.call("Target.closeTarget", targetId=self.target)
