"""Splits a reply into the steps of its reasoning.

A numbered or bulleted item is one step. Elsewhere each sentence is a step, together with any formula that it
introduces.
"""

import re
from collections.abc import Sequence

from allroads.confidence.text.sentences import sentence_ends
from allroads.confidence.text.wrapping import json_fields, split_thinking

MAX_CHARS = 24_000
"""Longer reasoning is cut in the middle, and only its start and its end are read."""
MAX_STEPS = 80
"""If there are more steps than this, neighbouring ones are joined."""

_ITEM = re.compile(
    r"(?P<heading>#{1,6} +)?(?:[-*•] +)?(?P<bold>\*\*|__)?"
    r"(?:(?P<named>(?:step|paso|schritt|[ée]tape|passo|шаг|步骤|ステップ)"
    r" ?\d{1,3}\b(?:\*\*)? ?(?:[:：)]|\.(?!\d)|[-–—] |$)"
    r"|第[一二三四五六七八九十\d]{1,3}步[:：，]?)|\(?\d{1,3}(?:[.)](?:\*\*)?(?: |$)|、))",
    re.IGNORECASE,
)
_PLAIN_START = re.compile(r"(?!Ste|Sch|Pas|Eta|Tho|Rea|Sol|Exp)[A-Z][a-z ]")
"""A quick test for a line that can be neither a list item nor a label, which is true of most lines."""
_INLINE_ITEM = re.compile(
    r"([.!?:;] ++)(?=[*S\d])((?:\*\*)?(?:Step (\d{1,2})[:.]|(\d{1,2})[.)]) ?(?=[^\W\d]|\*\*))"
)
# This matches bold markers. Its group captures the stars of a power such as `2**10`, which must stay.
_BOLD = re.compile(r"\*\*(?<![\w)]\*\*)(?! )|((?<=[\w)])\*\*(?=[\w(]|-\d)| \*\* )|\*\*")
_BULLET = re.compile(r"[-*•+–] +")
_FORMULA_STARTS = ("\\[", "$$", "\\begin{", "=", "```")
_BLOCK_START = re.compile(r"\\\[|\$\$|\\begin\{\w{1,20}\*?\}|```")
_BLOCK_ENDS = {"\\[": "\\]", "$$": "$$", "```": "```"}
_MAX_BLOCK_CHARS = 2000
# The "!" of a factorial does not end a step, and nor does the full stop of these abbreviations.
_NO_STEP_END = re.compile(r"(?:[\d)]!|\b(?:Eq|cf|Fig|Prof)\.)[*\"”')$]*$")
_LABEL = re.compile(r"(?:thought|reasoning|solution|explanation): *", re.IGNORECASE)
# This matches a step with no reasoning, such as "Let's think step by step" or the statement of the answer.
# The answer gets a node of its own in the graph.
_EMPTY = re.compile(
    r"(?:(?:therefore|thus|so|hence|action)[,:]? )?(?:the )?(?:(?:final|correct|best) )?answer"
    r"(?: is\b| ?[:：(]|$)(?:(?! because | since )[^=]){0,60}"
    r"|(?:sure[,!] )?let(?:'s|’s| us| me) (?:think|(?:solve|break|work)[a-z ]{1,30})"
    r"(?: about (?:it|this))? step.by.step.?"
    r"|i hope it is correct\.?|[$\\\[( ]{0,5}\\boxed\{[^=]{1,80}|\W*",
    re.IGNORECASE,
)


def split_steps(reply: str, reasoning: str = "") -> tuple[str, ...]:
    """Return the steps of a reply. If it shows fewer than two, its `reasoning` or thinking is added first."""
    thinking, visible = split_thinking(reply)
    fields = json_fields(visible)
    if "reasoning" in fields and ("answer" in fields or visible.startswith(("{", "```"))):
        visible = fields["reasoning"]
    elif "answer" in fields:
        visible = (
            visible[: max(visible.rfind("{", 0, visible.rfind("answer")), 0)].rstrip().removesuffix("```json")
        )
    steps = _split_into_steps(visible)
    if len(steps) < 2 and (reasoning or thinking):
        steps = _split_into_steps(reasoning or thinking) + steps
    return join_excess_steps(steps)


def join_excess_steps(steps: Sequence[str]) -> tuple[str, ...]:
    """Join neighbouring steps until there are at most `MAX_STEPS`."""
    size = -(-len(steps) // MAX_STEPS)
    if size > 1:
        steps = [" ".join(steps[start : start + size]) for start in range(0, len(steps), size)]
    return tuple(steps)


def clip(text: str, limit: int = MAX_CHARS) -> str:
    """Shorten a text to about `limit` characters by cutting out its middle."""
    return text if len(text) <= limit else f"{text[: limit // 2]}\n{text[-limit // 2 :]}"


def _split_into_steps(text: str) -> list[str]:
    text = _with_blocks_on_one_line(_with_one_item_per_line(clip(text)))
    steps = _StepSplitter().split(text.split("\n" if "\n" in text else "\r"))
    if "**" in text:
        steps = [_BOLD.sub(lambda stars: stars[1] or "", step) if "**" in step else step for step in steps]
    return [step for step in map(str.strip, steps) if not _has_no_reasoning(step)]


def _has_no_reasoning(text: str) -> bool:
    return len(text) <= 120 and _EMPTY.fullmatch(text.replace("**", "")) is not None


def _with_one_item_per_line(text: str) -> str:
    """Give each item of "1. This. 2. That." its own line, provided that they count up from 1."""
    if "2. " not in text and "2) " not in text and "Step 2" not in text:
        return text
    starts = []
    number = 2 if _ITEM.match(text.lstrip()) else 1
    for item in _INLINE_ITEM.finditer(text):
        if int(item[3] or item[4]) == number:
            starts.append(item.start(2))
            number += 1
    if number <= 2:
        return text
    return "\n".join(text[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True))


def _with_blocks_on_one_line(text: str) -> str:
    """Put each displayed formula and block of code on one line."""
    if "\\" not in text and "$$" not in text and "```" not in text:
        return text
    parts, done, position = [], 0, 0
    while start := _BLOCK_START.search(text, position):
        closing = _BLOCK_ENDS.get(start[0]) or start[0].replace("begin", "end", 1)
        position = start.end()
        if (end := text.find(closing, position, position + _MAX_BLOCK_CHARS)) >= 0:
            position = end + len(closing)
            parts += [text[done : start.start()], " ".join(text[start.start() : position].split())]
            done = position
    return "".join(parts) + text[done:]


class _StepSplitter:
    """Turns lines into steps, keeping track of the numbered item that the next line may belong to."""

    def __init__(self) -> None:
        self._steps: list[str] = []
        self._item: re.Match[str] | None = None
        self._item_indent = 0
        self._item_lines = 0

    def split(self, lines: list[str]) -> list[str]:
        after_blank = False
        for raw in lines:
            line = raw.strip()
            if self._item is None and _PLAIN_START.match(line):
                self._add_sentences(line)
            elif line:
                self._read_line(line, len(raw) - len(raw.lstrip()), after_blank)
            after_blank = not line
        return self._steps

    def _read_line(self, line: str, indent: int, after_blank: bool) -> None:
        item = _ITEM.match(line)
        if item and not self._is_nested(item, indent):
            self._drop_lead_in()
            self._item, self._item_indent, self._item_lines = item, indent, 0
            self._steps.append(line[item.end() :])
        elif self._continues_item(line, indent, after_blank):
            self._item_lines += 1
            self._steps[-1] += " " + line[_bullet_width(line) :]
        else:
            self._item = None
            self._read_prose(line)

    def _is_nested(self, item: re.Match[str], indent: int) -> bool:
        if self._item is None or item["named"] or item["heading"]:
            return False
        return bool(self._item["named"] or self._item["heading"]) or indent > self._item_indent + 1

    def _continues_item(self, line: str, indent: int, after_blank: bool) -> bool:
        if self._item is None or line[0] == "#" or _has_no_reasoning(line):
            return False
        if indent > self._item_indent or line.startswith(_FORMULA_STARTS) or _BULLET.match(line):
            return True
        so_far = self._steps[-1][-200:].rstrip("* ")
        titled = self._item["heading"] or self._item["bold"]
        if not so_far or so_far.endswith(":") or (titled and not self._item_lines):
            return True
        if line.startswith(("Therefore", "Thus", "Hence", "So,", "So ", "In conclusion")):
            return False
        return not after_blank or bool(titled and self._item["named"])

    def _read_prose(self, line: str) -> None:
        if line[0] == "#" and "=" not in line:
            return
        if label := _LABEL.match(line):
            line = line[label.end() :]
        if width := _bullet_width(line):
            self._drop_lead_in()
            self._steps.append(line[width:])
        else:
            self._add_sentences(line)

    def _add_sentences(self, line: str) -> None:
        sentences = _split_sentences(line)
        last = self._steps[-1] if self._steps else ""
        is_introduced = last.endswith((":", ":**", "：", ",", "=")) or (
            line.startswith(_FORMULA_STARTS) and not last.endswith(("\\]", "$$"))
        )
        if last and is_introduced and not _has_no_reasoning(sentences[0]):
            self._steps[-1] += " " + sentences.pop(0)
        self._steps += sentences

    def _drop_lead_in(self) -> None:
        """Remove the last step if it only introduces a list, as "Here is how to solve it:" does."""
        last = self._steps[-1].rstrip("*") if self._steps and self._item is None else ""
        if last.endswith((":", "：")) and len(last) < 100 and not any(map(str.isdigit, last)):
            self._steps.pop()


def _bullet_width(line: str) -> int:
    bullet = _BULLET.match(line)
    return bullet.end() if bullet else 0


def _split_sentences(line: str) -> list[str]:
    """Split a line where a sentence ends and a new one clearly begins."""
    sentences, start = [], 0
    for end in sentence_ends(line, weak=True):
        following = line[end : end + 20].lstrip()
        if not following or following[0].islower() or _NO_STEP_END.search(line, max(end - 7, 0), end):
            continue
        # Do not split inside a formula, unless it has been open so long that its bracket must be a stray one.
        if end - start < 400 and "\\" in (sentence := line[start:end]) and _ends_inside_formula(sentence):
            continue
        sentences.append(line[start:end].lstrip())
        start = end
    sentences.append(line[start:].lstrip())
    return sentences


def _ends_inside_formula(text: str) -> bool:
    return text.rfind("\\(") > text.rfind("\\)") or text.rfind("\\[") > text.rfind("\\]")
