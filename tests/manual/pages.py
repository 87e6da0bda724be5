"""Reads the manual's code blocks, sections and tables, so that what is tested is what is documented."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FIGURES = ("results.md", "performance.md")
"""Their commands are run by `make figures`."""
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


class Block(NamedTuple):
    page: str
    heading: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}#{anchor(self.heading)}"

    def on_ports(self, ports):
        """With each documented port replaced."""
        return re.sub(r"\b\d{4}\b", lambda port: str(ports.get(int(port[0]), port[0])), self.text)


def headings(text):
    return _HEADING.findall(without_code(text))


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def blocks(language=None):
    for page in PAGES:
        text = page.read_text()
        for found in _FENCE.finditer(text):
            if language in (None, found[1]):
                yield Block(page.name, headings(text[: found.start()])[-1], found[1], found[2])


def without_code(text):
    return _FENCE.sub("", text)


def section(text, heading):
    """From a heading to the next one of any level, without code blocks."""
    _, *parts = _HEADING.split(without_code(text))
    return dict(zip(parts[::2], parts[1::2], strict=True))[heading]


def tables(text):
    """Each Markdown table, as `{first cell of a row: {heading of a column: cell}}`."""
    found = []
    for table in re.findall(r"(?m)(?:^\|.*\n?)+", text):
        head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        found.append({row[0]: dict(zip(head[1:], row[1:], strict=True)) for row in rows})
    return found
