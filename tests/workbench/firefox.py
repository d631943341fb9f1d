"""Stock Firefox, driven through WebDriver BiDi. Playwright needs a build of its own, and Debian has no geckodriver."""

import json
import shutil
import time
from contextlib import contextmanager
from itertools import count

from tests.servers import free_port, started

TAB, ENTER = "\ue004", "\ue007"
# Finds the first visible element that matches a selector, and has this text or label if one is given.
FIND = """(selector, name) => [...document.querySelectorAll(selector)].find(
    (each) => each.checkVisibility() && (!name || (each.ariaLabel ?? each.textContent) === name)) ?? null"""


@contextmanager
def running_firefox(folder):
    """Gives a `Firefox` whose downloads go to `folder`."""
    from websockets.sync.client import connect

    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "These tests need `firefox-esr` or `firefox` on PATH."
    (profile := folder / "profile").mkdir()
    settings = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(folder),
        "browser.download.alwaysOpenPanel": False,
    }
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in settings.items()]
    (profile / "user.js").write_text("".join(lines))
    port = free_port()
    with started([program, "--headless", "--profile", str(profile), "--remote-debugging-port", str(port)], port) as run:
        run.wait_for_log("WebDriver BiDi listening")
        url = f"ws://127.0.0.1:{port}/session"
        with connect(url, proxy=None, max_size=None, ping_interval=None) as socket:
            yield Firefox(socket, folder)


class Firefox:
    def __init__(self, socket, folder):
        self._socket, self._ids, self.folder, self.faults = socket, count(), folder, []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = None

    def send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(60)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url, width=1366, height=650):
        if self.context:
            self.send("browsingContext.close", context=self.context)
        self.context = self.send("browsingContext.create", type="tab")["context"]
        self.send("browsingContext.setViewport", context=self.context, viewport={"width": width, "height": height})
        self.send("browsingContext.navigate", context=self.context, url=f"{url}/", wait="complete")

    def _evaluate(self, expression):
        answer = self.send(
            "script.evaluate", expression=expression, target={"context": self.context}, awaitPromise=True
        )
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return answer["result"]

    def value(self, expression):
        return json.loads(self._evaluate(f"JSON.stringify(({expression}) ?? null)")["value"])

    def until(self, condition, what):
        deadline = time.monotonic() + 30
        while not (found := condition()):
            assert time.monotonic() < deadline, f"No {what} in:\n{self.text('body')}"
            time.sleep(0.05)
        return found

    def settle(self):
        self.until(lambda: self.value("!document.querySelector('[aria-busy=true]')"), "end of the work")

    def text(self, selector):
        return self.value(f"({FIND})({json.dumps(selector)})?.innerText") or ""

    def wait_for(self, selector, text):
        self.until(lambda: text in self.text(selector), f"{text!r} at {selector}")

    def click(self, selector, name=None):
        find = f"({FIND})({json.dumps(selector)}, {json.dumps(name)})"
        element = self.until(lambda: self._evaluate(find).get("sharedId"), name or selector)
        self._evaluate(f"{find}.scrollIntoView({{ block: 'center' }})")
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": {"sharedId": element}}}
        self._act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def press(self, *names):
        for name in names:
            self.click("button, summary, label", name)

    def type(self, keys):
        self._act("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    def _act(self, kind, actions):
        self.send(
            "input.performActions", context=self.context, actions=[{"type": kind, "id": kind, "actions": actions}]
        )
        self.settle()

    def choose(self, content, name="table.csv"):
        (path := self.folder / name).write_bytes(content)
        picker = {"sharedId": self._evaluate("document.getElementById('file')")["sharedId"]}
        self.send("input.setFiles", context=self.context, element=picker, files=[str(path)])
        self.wait_for("#source", name)
        self.settle()
