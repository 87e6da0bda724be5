"""Removes Markdown, LaTeX and typography, so that the same answer is written the same way."""

import re
import unicodedata

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺ⁿ", "0123456789-+n")
_RAISED = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺ⁿ]+")
_VULGAR = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
_FOREIGN_DIGIT = re.compile(r"[^\D0-9]")
_TYPOGRAPHY = str.maketrans(
    dict(zip("−–‐‑⁄∕’‘“”„«»「」。、٫٬٪º˚⋅", '----//\'\'""""""".,.,%°°·', strict=True))
    | dict.fromkeys("\u200b\u200e\u200f\u2060\ufeff", "")
)

_FONT = re.compile(
    r"\\(?:text(?:bf|it|rm|normal|tt|sf)?|math(?:rm|bf|it|sf)|mbox|operatorname|boxed|fbox|boldsymbol|emph)"
    r" ?\{((?:[^{}]|\{[^{}]*\})*+)\}"
)
_SPACING = re.compile(r"\\\\|\\(?:[,;: ()\[\]]|q?quad\b|displaystyle\b)")
_SILENT = re.compile(r"\\(?:!\s?|(?:left|right|[bB]igg?[lr]?)(?![a-zA-Z])\.?)")
_DEGREES = re.compile(r"(?:\{\})?\^ ?(?:\\circ\b|\{ ?\\circ ?\})|\\degree\b")
_SHORT_FRACTION = re.compile(r"\\frac ?(?:(\d)|\{([^{}]*)\}) ?(?:(\d)|\{([^{}]*)\})")
_DOUBLED_BACKSLASH = re.compile(r"\\\\(?=[a-zA-Z]{2}|[()%$])")
_COMMANDS = {
    r"\dfrac": r"\frac", r"\tfrac": r"\frac", r"\cfrac": r"\frac", r"\%": "%", r"\$": "＄", r"\times": "×",
    r"\cdot": "·", r"\div": "÷", r"\pi": "π", r"\infty": "∞", r"\approx": "≈", r"\le": "≤", r"\leq": "≤",
    r"\ge": "≥", r"\geq": "≥", r"\ne": "≠", r"\neq": "≠", r"\pm": "±", r"\mu": "μ", r"\Omega": "Ω",
    r"\euro": "€", r"\pounds": "£", r"\cup": "∪", r"\*": "*",
}  # fmt: skip
_COMMAND = re.compile(r"\\(?:[a-zA-Z]+|[%$*])")
_DOLLAR_MATH = re.compile(r"\$\$|\$([^$]*)\$(?!\d)")
_POWER = re.compile(r"(?<=[\w)])(?:\*\*| \*\* )(?=[\w(]|-\d)")
_EMPHASIS = re.compile(r"\*\*|__|`|</?(?:b|i|em|strong|p|code)>")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_NEEDS_WORK = re.compile(r"[\\$*_`<{~]")


def normalise_characters(text: str) -> str:
    """Replace the digits, signs and spaces of every script with ASCII: "x²" becomes "x^{2}"."""
    if text.isascii():
        return text
    text = _RAISED.sub(lambda raised: f"^{{{raised[0].translate(_SUPERSCRIPTS)}}}", _VULGAR.sub(" ", text))
    text = unicodedata.normalize("NFKC", text.translate(_TYPOGRAPHY)).replace("⁄", "/")
    return _FOREIGN_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def strip_formatting(text: str) -> str:
    """Remove the formatting from a short text. LaTeX that carries meaning, such as a fraction, stays."""
    text = normalise_characters(text)
    if _NEEDS_WORK.search(text):
        if "\\" in text:
            text = _plain_latex(text)
        text = _DOLLAR_MATH.sub(lambda math: math[1] or "", text).replace("＄", "$").replace("{,}", ",")
        if text.count("**") % 2 or not text.lstrip().startswith("**"):
            text = _POWER.sub("^", text)
        text = _EMPHASIS.sub("", text).replace("~", " ")
    return " ".join(text.split())


def _plain_latex(text: str) -> str:
    if "\\begin" not in text:
        text = _DOUBLED_BACKSLASH.sub(r"\\", text)
    text = _SPACING.sub(lambda space: space[0] if space[0] == "\\\\" else " ", _SILENT.sub("", text))
    text = _COMMAND.sub(lambda command: _COMMANDS.get(command[0], command[0]), _DEGREES.sub("°", text))
    for _ in range(3):
        text, changed = _FONT.subn(r" \1", text)
        if not changed:
            break
    return _SHORT_FRACTION.sub(r"\\frac{\1\2}{\3\4}", text)


def text_in_braces(text: str, start: int, limit: int) -> str | None:
    """Return the text inside the brace that opens at `start`, or None unless it closes within `limit`."""
    depth = 0
    for brace in _BRACE.finditer(text, start, start + limit):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return text[start + 1 : brace.start()]
    return None
