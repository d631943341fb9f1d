"""The workbench, driven as a person would drive it."""

import os
import subprocess
import sys

OPEN = ".analysis:visible"


class Bench:
    def __init__(self, page, url, folder):
        self.page, self.url, self.folder = page, url, folder
        self.faults, self.requests = [], []
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("console", self._note_message)
        page.on("request", lambda request: self.requests.append(request))
        page.goto(f"{url}/")

    def _note_message(self, message):
        # The browser logs every refusal, and tests ask for many.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).first

    def press(self, *names):
        for name in names:
            self.button(name).click()
            self.settle()

    def settle(self):
        self.page.wait_for_selector("[aria-busy=true]", state="detached")

    def set(self, **settings):
        """Fills in controls of the model form, by their ids."""
        for name, value in settings.items():
            control = self[f"#{name}"]
            if not control.is_visible():
                self[f"details:has(#{name}) > summary"].click()
            is_menu = control.evaluate("(control) => control.matches('select')")
            control.select_option(value) if is_menu else control.fill(value)

    def choose(self, content, name="table.csv"):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with self.page.expect_file_chooser() as chooser:
            self.button("Choose a file").click()
        chooser.value.set_files(self.folder / name)
        self["#source"].wait_for()
        self.settle()

    def submit(self, formula):
        self.page.get_by_label("Type a formula").check()
        self["#formula"].fill(formula)
        self["#formula"].press("Enter")

    def fit(self, formula=None):
        self.submit(formula) if formula else self.button("Fit the model").click()
        self.settle()

    def download(self, name):
        with self.page.expect_download() as download:
            self.button(name).click()
        download.value.save_as(path := self.folder / download.value.suggested_filename)
        return path

    def column(self, panel, heading):
        """One column of a panel's first table with that heading, as the numbers behind its figures, by row name."""
        table = self[f"{panel} table:has(thead th:text-is('{heading}'))"].first
        index = table.locator("thead tr > *").all_text_contents().index(heading)
        cells = table.locator("tbody tr").evaluate_all(
            "(rows, index) => rows.map((row) => [row.cells[0].textContent, row.cells[index].title])", index
        )
        return {name: float(value) for name, value in cells if value}

    def figures(self):
        names, values = (self[f"#fit .figures {tag}"].all_text_contents() for tag in ("dt", "dd"))
        return dict(zip(names, values, strict=True))

    def command(self, panel, language="curl"):
        view = self[f"{panel} .command"].first
        view.locator(f"button:text-is('{language}')").dispatch_event("click")
        return view.locator("pre").text_content()

    def run(self, command, shell="sh", **variables):
        program = sys.executable if shell == "Python" else shell
        environment = {"PATH": os.environ["PATH"], "PYTHONUTF8": "1", **variables}
        done = subprocess.run(
            [program, "-c", command], cwd=self.folder, env=environment, capture_output=True, timeout=60
        )
        assert (done.returncode, done.stderr) == (0, b""), command
        return done.stdout

    def posts(self):
        return [request for request in self.requests if request.method == "POST"]
