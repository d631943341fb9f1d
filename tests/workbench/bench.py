"""The workbench, driven as a person would drive it."""

import csv
import io
import os
import subprocess


def as_csv(columns):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


class Bench:
    def __init__(self, page, url, folder):
        self.page, self.url, self.folder = page, url, folder
        self.faults, self.requests = [], []
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("console", self._note_message)
        page.on("request", lambda request: self.requests.append(request))
        page.goto(url)

    def _note_message(self, message):
        # The browser logs every refusal, and tests ask for many.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def settle(self):
        self.page.wait_for_selector("[aria-busy=true]", state="detached")

    def take_sample(self):
        self.press("Sample")
        self["#fit table"].wait_for()
        self.settle()

    def choose(self, text, name="table.csv"):
        (self.folder / name).write_bytes(text.encode())
        with self.page.expect_file_chooser() as chooser:
            self.press("Choose a file")
        chooser.value.set_files(self.folder / name)
        self["#reading .command"].wait_for()
        self.settle()

    def submit(self, formula):
        self.page.get_by_label("Type a formula").check()
        self["#formula"].fill(formula)
        self["#formula"].press("Enter")

    def fit(self, formula=None):
        if formula:
            self.submit(formula)
        else:
            self.press("Fit the model")
        self.settle()

    def column(self, panel, heading):
        """One column of a panel's first table, as the numbers behind the rounded figures, by row name."""
        table = self[f"{panel} table"].first
        index = table.locator("thead th").all_text_contents().index(heading)
        cells = table.locator("tbody tr").evaluate_all(
            "(rows, index) => rows.map((row) => [row.cells[0].textContent, row.cells[index].title])", index
        )
        return {name: float(value) for name, value in cells if value}

    def figures(self, panel):
        names, values = (self[f"{panel} .figures {tag}"].all_text_contents() for tag in ("dt", "dd"))
        return dict(zip(names, values, strict=True))

    def command(self, panel):
        return self[f"{panel} > div > .command pre"].first.text_content()

    def run(self, command, shell="sh", **variables):
        environment = {"PATH": os.environ["PATH"], **variables}
        done = subprocess.run([shell, "-c", command], cwd=self.folder, env=environment, capture_output=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, b""), command
        return done.stdout

    def posts(self):
        return [request for request in self.requests if request.method == "POST"]
