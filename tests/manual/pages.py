"""The manual's code blocks, so that what is tested is what is documented."""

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
    return _HEADING.findall(_FENCE.sub("", text))


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def blocks(language=None):
    for page in PAGES:
        text = page.read_text()
        for found in _FENCE.finditer(text):
            if language in (None, found[1]):
                yield Block(page.name, headings(text[: found.start()])[-1], found[1], found[2])
