"""Separates a reply from what surrounds it: thinking tags, JSON fields, end-of-text tokens and loops."""

import json
import re
import zlib

from allroads.wire import replace_lone_surrogates

_THINKING = r"(?:seed:|mm:)?(?:think|thinking|thought|reasoning|scratchpad)"
_THINK_TAG = re.compile(
    rf"<(?:(?P<open>{_THINKING}>|\|begin_of_thought\|>)|/{_THINKING}>|\|end_of_thought\|>)"
    r"|\[(?:(?P<bracket>THINK)|/THINK)\]",
    re.IGNORECASE,
)
_FINAL_CHANNEL = re.compile(r"<\|(?:end\|><\|start\|>assistant<\|)?channel\|>final<\|message\|>")
_END_TOKEN = re.compile(
    r"<(?:/s|eos|end_of_turn|[|｜](?:im_end|im_start|eot_id|end_of_text|endoftext|return|end|end▁of▁sentence)[|｜])>"
)

_FIELD_NAMES = {
    "answer": "answer",
    "final_answer": "answer",
    "final answer": "answer",
    "finalanswer": "answer",
    "reasoning": "reasoning",
    "explanation": "reasoning",
    "rationale": "reasoning",
    "thought": "reasoning",
    "thoughts": "reasoning",
    "steps": "reasoning",
}
_FIELD = re.compile(rf"""["']({"|".join(_FIELD_NAMES)})["']\s{{0,8}}:\s{{0,40}}""", re.IGNORECASE)
# Models leave quotes unescaped, so a string ends only at a quote followed by what JSON allows there.
_STRING_END = {
    quote: re.compile(
        rf"{quote}(?<![^\\]\\{quote})(?=\s{{0,40}}(?:,?\s{{0,40}}(?:\Z|```|{quote}[\w ]{{1,40}}{quote} ?:)"
        rf"|,?\s{{0,40}}\}}(?![\w$\\^{{])))"
    )
    for quote in "\"'"
}
_BARE_VALUE = re.compile(r"""(?:[^\n,]|,(?! ?["'\n])){0,300}""")
# A lone backslash before "frac" or "times" is LaTeX that the model forgot to escape, not a form feed or tab.
_ESCAPE = re.compile(
    r"\\(?:u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})?|[\\\"'/]|n(?!(?:eq?|u|abla|ot|otin|eg|mid)\b)|[tr](?![a-z]))"
)
_ENVIRONMENT = re.compile(r"(\\?)\\begin\{.{1,2000}?(?=\\\\?end\{)", re.DOTALL)
_ROW_END = re.compile(r"\\\\(?=[\s\d-])")
_ESCAPED = {"n": "\n", "t": "\t", "r": ""}
_MAX_FIELDS = 64

_STEP_NUMBER = re.compile(r"\n[#* ]{0,6}(?:Step )?\d+[.:)] ")
_LOOP_WINDOW = 1500
_LOOP_MIN_CHARS = 200
_LOOP_MIN_REPEATS = 4


def split_thinking(text: str) -> tuple[str, str]:
    """Split a reply into (thinking, visible), and drop whatever follows an end-of-text token.

    A closing tag with no opening tag ends thinking that the chat template began. After a tag that is never
    closed, everything is thinking.
    """
    if "<" not in text and "THINK]" not in text:
        return "", text.strip()
    text = _FINAL_CHANNEL.sub("</think>", text.replace("<|channel|>analysis<|message|>", "<think>"))
    thinking: list[str] = []
    visible: list[str] = []
    position, inside = 0, False
    for tag in _THINK_TAG.finditer(text):
        if text[tag.start() - 1 : tag.start()] == "`" == text[tag.end() : tag.end() + 1]:
            continue
        opens = bool(tag["open"] or tag["bracket"])
        (visible if opens and not inside else thinking).append(text[position : tag.start()])
        position, inside = tag.end(), opens
    (thinking if inside else visible).append(text[position:])
    shown = _END_TOKEN.split("\n".join(visible))
    return "\n".join(thinking).strip(), next((part.strip() for part in shown if part.strip()), "")


def json_fields(text: str) -> dict[str, str]:
    """Return the "reasoning" and "answer" fields of a reply in JSON, even if the JSON is broken.

    Synonyms such as "explanation" are returned under those two names. If a field is repeated, the last wins.
    """
    fields: dict[str, str] = {}
    if '":' not in text and "':" not in text and '" :' not in text:
        return fields
    keys = list(_FIELD.finditer(text))[-_MAX_FIELDS:]
    for index, key in enumerate(keys, 1):
        end = keys[index].start() if index < len(keys) else len(text)
        if value := _field_value(text[key.end() : end]).strip():
            fields[_FIELD_NAMES.get(key[1].lower(), "reasoning")] = replace_lone_surrogates(value)
    return fields


def _field_value(rest: str) -> str:
    """Read the value at the start of `rest`: a string, a list, an object or bare text."""
    if rest[:1] in _STRING_END:
        end = _STRING_END[rest[0]].search(rest, 1)
        if end:
            value = rest[1 : end.start()]
        else:
            value, closed, _ = rest[1:].partition(rest[0] + "\n")
            value = value if closed else value.rstrip().removesuffix("```").rstrip().removesuffix("\n}")
        return _ESCAPE.sub(_unescape, _ENVIRONMENT.sub(_escape_row_ends, value)) if "\\" in value else value
    if rest.startswith(("[", "{")) and (nested := _nested_value(rest)) is not None:
        return nested
    bare = _BARE_VALUE.match(rest)
    value = bare[0].strip() if bare else ""
    if value.count("}") > value.count("{"):
        value = value.rpartition("}")[0]
    return "" if value.strip() in ("null", "{", "[") else value


def _nested_value(rest: str) -> str | None:
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(rest)
        if isinstance(value, dict):
            return json.dumps(value, sort_keys=True, ensure_ascii=False) if value else ""
    except (ValueError, RecursionError):
        return None
    if all(isinstance(item, str) for item in value):
        return ("\n" if any(" " in item for item in value) else ", ").join(value)
    return rest[:end]


def _escape_row_ends(environment: re.Match[str]) -> str:
    """Escape the two backslashes that end a row of a LaTeX matrix, which models seldom do themselves."""
    text, escaped = environment[0], "\\" * 4
    if escaped in text:
        return text
    return _ROW_END.sub(lambda _: escaped, text) if environment[1] else text.replace("\\" * 2, escaped)


def _unescape(escape: re.Match[str]) -> str:
    if escape[0][1] == "u":
        return str(json.loads(f'"{escape[0]}"'))
    return _ESCAPED.get(escape[0][1], escape[0][1])


def is_looping(text: str) -> bool:
    """Return whether a reply ends by saying the same thing over and over."""
    tail = text[-_LOOP_WINDOW:].rstrip()
    if len(tail) < _LOOP_MIN_CHARS:
        return False
    probe = tail[-24:]
    if tail.rfind(probe, 0, -1) < 0:
        return False
    tail = _STEP_NUMBER.sub("\n", tail)
    period = len(tail) - len(probe) - tail.rfind(probe, 0, -1)
    span = max(period * _LOOP_MIN_REPEATS, _LOOP_MIN_CHARS)
    if span <= len(tail) and tail[-span:-period] == tail[period - span :]:
        return True
    # A loop whose repeats differ slightly still compresses far better than ordinary text.
    data = tail.encode()
    return len(data) > 1000 and len(zlib.compress(data, 1)) < len(data) / 12
