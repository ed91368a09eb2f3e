"""Generate a report and parse it without a browser."""

import json

import lxml.html

from tests.support.cli import run_cli_in_process


class GeneratedReport:
    """The parsed output of `docengine report ROOT OPTIONS...`."""

    def __init__(self, root, *options):
        result = run_cli_in_process("report", root, *options)
        self.path, self.stderr = result.stdout.strip(), result.stderr
        self.html = lxml.html.parse(self.path).getroot()
        data = json.loads(self.html.get_element_by_id("data").text)
        self.pages, self.label_issues = data["pages"], data["labelIssues"]

    def get_text(self, element_id):
        """Return the element's text with normalised white space, or "" if the element is absent."""
        element = self.html.get_element_by_id(element_id, None)
        return "" if element is None else " ".join(element.text_content().split())

    def get_table(self, element_id):
        """Return the rows of the element's first table, as lists of cell texts."""
        table = next(self.html.get_element_by_id(element_id).iter("table"))
        return [[cell.text_content().strip() for cell in row] for row in table.iter("tr")]
