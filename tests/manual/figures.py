"""Compares the figures of docs/results.md with what the commands beside them print.

Each section of that page has a function here, which reads its commands' output and yields the values for its
table's cells and for its sentences. A number on the page that no function accounts for is an error too.
"""

import re
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from tests.manual.pages import section, tables, without_code

_NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"
# Not the digits of a name such as gsm8k, gpt-4 or 70B.
_LONE_NUMBER = re.compile(rf"(?<![\w.,-]){_NUMBER}(?![\w]|[.,]\d)")
_PLACE = re.compile(r"\{(|>=|<=)\}")


class Cell(NamedTuple):
    """The values for the numbers in one cell of the section's table."""

    row: str
    column: str
    values: list[float]
    slack: float = 0
    """How far a run may be from the page, beyond rounding, for a command whose result is random."""


class Sentence(NamedTuple):
    """Words of the page, with a value for each `{}`. `{>=}` stands for "at least", and `{<=}` "at most"."""

    words: str
    values: list[float]
    slack: float = 0


def numbers(text):
    return [float(number.replace(",", "")) for number in re.findall(rf"-?{_NUMBER}", text)]


def _after(words, text):
    """The number that follows these words."""
    return numbers(text.split(words, 1)[1])[0]


def _by_recording(printed, words):
    """From lines such as "exams.jsonl.gz: answer found 99.9%", the number after `words` by recording."""
    lines = re.findall(r"(?m)^([\w-]+)\.jsonl\.gz(:.*)", printed)
    return {name: _after(words, line) for name, line in lines if words in line}


def _cells(table):
    for row, cells in table.items():
        yield from (Cell(row, column, numbers(cell)) for column, cell in cells.items())


def _real_traffic(printed):
    yield from _cells(tables(printed)[0])
    yield Sentence("cost ends {} points above", [_after("best mix within 30:", printed)])
    yield Sentence("it ends {} above", [_after("best mix within 15:", printed)])


def _one_table(printed):
    yield from _cells(tables(printed)[0])


def _agent_sessions(printed):
    [table] = tables(printed)
    # Calls that race for a cache differ from run to run.
    yield from (cell._replace(slack=1) for cell in _cells(table))

    def widest_gap(first, second):
        return [max(abs(float(row[first]) - float(row[second])) for row in table.values())]

    yield Sentence("is within {} points of the served", widest_gap("`eval`'s forecast", "Served cost"), 1)
    yield Sentence("is within {} of the true one", widest_gap("Shown saving", "True saving"), 1)


def _exam_questions(printed):
    yield from _cells(tables(printed)[0])
    yield Sentence("exam questions it ends {} points", [_after("best mix within 30:", printed)])


def _tuning_on_audits(printed):
    audits, requests = zip(*re.findall(r"(\d+) audits of (\d+) requests", printed), strict=True)
    yield Sentence("{} questions went through", [fmean(map(int, requests))])
    yield Sentence("those {} or so audits", [fmean(map(int, audits))], slack=20)
    for words, source in ("audits scored {} @ {}", "audits"), ("gold answers {} @ {}", "gold"):
        yield Sentence(words, numbers(printed.split(f"tuned on {source}:")[1])[:2], slack=3)
    _, low, high = numbers(printed.split("difference:")[1])[:3]
    yield Sentence("from {} less to {} more", [-low, high], slack=3)


def _a_promise(printed):
    # The spot checks are random, so any change to the code draws others.
    for table in tables(printed):
        yield from (cell._replace(slack=3) for cell in _cells(table))


def _the_bound(printed):
    checks, jumps = tables(printed)
    yield from _cells(checks)
    early, late = ([*numbers(row["Requests"]), *numbers(row["Worse replies"])] for row in jumps.values())
    yield Sentence("it took {} requests and {} worse replies", early)
    yield Sentence("it took {} and {}.", late)


def _when_traffic_turns_bad(printed):
    for label, row in tables(printed)[0].items():
        requests = label.removeprefix("Good, ").removeprefix("Bad, ")
        yield Cell("Cost %", requests, numbers(row["Cost %"]), slack=10)
        yield Cell("Worse %", requests, numbers(row["Worse %"]), slack=3)
    yield Sentence("never above {}%", [_after("never above", printed)], slack=1.4)


def _comparing(printed):
    support = _by_recording(printed, "every sample")
    yield Sentence(
        "{} on tools, {} on sql, {} on code, {} on rag, {} on bios and {} on trivia",
        [support[name] for name in ("tools", "sql", "code", "rag", "bios", "trivia")],
    )
    right = _by_recording("\n".join(re.findall(r".*right pairs agree.*", printed)), ":")
    traffic = [right.pop(name) for name in ("tools", "sql", "code")]
    yield Sentence("agree in {>=}% of pairs or more", [min(right.values())])
    yield Sentence("{}% on tools, {}% on sql and {}% on code", traffic)
    yield Sentence("agree in at most {<=}%", [max(_by_recording(printed, "agree, and").values())])

    found = _by_recording(printed, "answer found")
    pools = [found.pop(name) for name in ("math-pool", "mmlu-pro-pool")]
    yield Sentence("found in {>=}% of replies or more", [min(found.values())])
    yield Sentence("{}% on math-pool and {}% on mmlu-pro-pool", pools)
    hidden = _by_recording(printed, ", found"), _by_recording(printed, "as in the field")
    yield Sentence("{}% of gsm8k-pool's replies, and {}% of those", [each["gsm8k-pool"] for each in hidden])
    yield Sentence("the figures are {}% and {}%", [each["math-pool"] for each in hidden])


def _scorers(printed):
    columns = {f"`{name}`": name for name in ("vote", "pathweight", "fused")}
    columns |= {"Its gain with one sample": "gain at 1", "With two": "gain at 2", "Its ECE": "ECE"}
    for path, row in tables(printed)[0].items():
        yield from (Cell(Path(path).name, shown, numbers(row[name])) for shown, name in columns.items())


class _StepReport:
    """The two tables that `allroads eval` prints for a file of labelled chains."""

    def __init__(self, printed):
        self.wrong_chains = numbers(printed)[0]
        self._wrong, self._all = printed.split("correct chains too")

    def row(self, scorer):
        """AUROC, the wider half of its interval, and the share of first errors named."""
        auroc, low, high, _, _, _, named, *_ = numbers(self._line(scorer, self._wrong))
        return auroc, max(auroc - low, high - auroc), named

    def false_alarms(self, scorer):
        return numbers(self._line(scorer, self._all))[2]

    @staticmethod
    def _line(scorer, table):
        return re.search(rf"(?m)^{re.escape(scorer)} +(\d.*)", table)[1]


def _step_scorers(printed):
    words, words_paper, science, science_paper = map(_StepReport, printed.split("Step scores on")[1:])
    widest = []
    for title, usual, paper in ("Word problems", words, words_paper), ("Science", science, science_paper):
        rows = {
            f"`{name}`": usual.row(name) for name in ("nibs", "gibs", "nibs-cosine-max", "nibs-cosine-mean")
        }
        rows["`gibs` without agreement"] = paper.row("gibs (build/paper.safetensors)")
        rows["Always the commonest position"] = usual.row("position")
        for label, (auroc, _, named) in rows.items():
            yield Cell(label, f"{title}: AUROC", [auroc])
            yield Cell(label, f"{title}: first error named, %", [named])
        widest.append(max(margin for _, margin, _ in rows.values()))
    yield Sentence("on {} wrong word problems and {} science", [words.wrong_chains, science.wrong_chains])
    yield Sentence("up to ±{<=} and ±{<=}", widest)
    alarms = [report.false_alarms("nibs") for report in (words, science)]
    yield Sentence("in {}% of correct word problems, and in {}% of correct", alarms)


READERS = {
    "Real traffic": _real_traffic,
    "The cost guard": _one_table,
    "Checks": _one_table,
    "Without labels": _one_table,
    "Agent sessions": _agent_sessions,
    "Exam questions": _exam_questions,
    "Tuning on audits": _tuning_on_audits,
    "A promise": _a_promise,
    "The bound": _the_bound,
    "When traffic turns bad": _when_traffic_turns_bad,
    "Comparing": _comparing,
    "Scorers": _scorers,
    "Step scorers": _step_scorers,
}
# Words of the page whose numbers say how something was measured, and are no result.
SETUP = (
    "at 30% of the large",
    "At 15% it",
    "costs 20 times",
    "standard error of 1 to 2 points, and 3.5 on folio",
    "a 20% audit",
    "95% interval",
    "the first 20,000 requests of a promise of 5%",
    "net promise of 5%, with two",
    "from 1% to 15% worse",
    "At request 3,000",
    "At request 20,000",
    "promise of 5% through",
    "wrong on 1% of requests",
    "40% from request 5,000",
    "90.0 @ 25** means a quality of 90% at 25%",
    "The 508 steps",
    "under 4,096 tokens",
)


def _agrees(published, value, slack, bound=""):
    """Whether `value` rounds to the published number. A bound may also be rounded away from the value."""
    half = 10 ** -len(published.partition(".")[2]) / 2
    excess = value - float(published.replace(",", ""))
    below, above = half * (2 if bound == "<=" else 1), half * (2 if bound == ">=" else 1)
    return -below - slack - 1e-9 <= excess <= above + slack + 1e-9


def _pattern(words):
    return f"({_NUMBER})".join(map(re.escape, _PLACE.split(words)[::2]))


def _prose(page):
    return " ".join(re.sub(r"(?m)^\|.*", "", without_code(page)).split())


def differences(page, heading, printed):
    """A line for each figure of a section that is not what its commands printed."""
    figures, found = list(READERS[heading](printed)), []
    cells = {(each.row, each.column): each for each in figures if isinstance(each, Cell)}
    for table in tables(section(page, heading)):
        for row, column, text in ((r, c, text) for r, own in table.items() for c, text in own.items()):
            published, cell = re.findall(f"-?{_NUMBER}", text), cells.get((row, column))
            if cell is None or len(cell.values) != len(published):
                found.append(f"{row}, {column}: {text} is not printed")
            elif not all(_agrees(*pair, cell.slack) for pair in zip(published, cell.values, strict=True)):
                found.append(f"{row}, {column}: the page has {text}, and the command {cell.values}")
    for words, values, slack in (each for each in figures if isinstance(each, Sentence)):
        if not (match := re.search(_pattern(words), _prose(page))):
            found.append(f"the page no longer says '{words}'")
            continue
        places = zip(match.groups(), values, _PLACE.findall(words), strict=True)
        if not all(_agrees(published, value, slack, bound) for published, value, bound in places):
            found.append(f"the page has '{match[0]}', and the command {values}")
    return found


def unchecked_numbers(page, printed_by_heading):
    """The numbers in the page's prose that are neither in a `Sentence` nor part of the `SETUP`."""
    figures = (each for heading, printed in printed_by_heading.items() for each in READERS[heading](printed))
    known = [*SETUP, *(each.words for each in figures if isinstance(each, Sentence))]
    prose = _prose(page)
    spans = [range(*match.span()) for words in known for match in re.finditer(_pattern(words), prose)]
    return [
        prose[max(0, number.start() - 30) : number.end() + 30]
        for number in _LONE_NUMBER.finditer(prose)
        if not any(number.start() in span for span in spans)
    ]


# For docs/performance.md: the words that are printed for a row or column, where they are not its own label.
SPEED_LABELS = {
    "The large model alone": "`first_token_seconds`",
    "trivia, `balanced`": "| not set |",
    "exams, `balanced`": "| 3 |",
    "bios, `open_ended: accept`": "| 0.8 |",
    "bios, tuned": "| 0.8 |",
    "rag, tuned": "| 0.8 |",
    "Unchecked stream %": "Released %",
    "LiteLLM 1.114.1": "LiteLLM",
    "Pass-through: CPU, and requests a second": "allroads, pass-through",
    "Streamed pass-through": "allroads, streamed pass-through",
    "A full request": "allroads, ten chains sampled and scored",
    "Start-up": "started in",
    "Memory after the load": "MB after the load",
    "PathWeight on 10 chains of 6 steps; on 100 of 60": "100 chains of 60 steps",
    "`nibs` on ten chains": "nibs: 10 chains",
    "Logging a decision in SQLite: in the request; in the background": "µs in the background",
    "The dashboard on 200,000 decisions: a month's summary; a search that finds nothing": "is nowhere",
    "`record` sampling a 1 GB log": "MB at most",
    "`tune` on 1,000 requests; on 10,000": "10,000 questions",
}


def missing_speeds(page, heading, printed):
    """The rows and columns of a section's table that were not printed. Speeds are too noisy to compare."""
    labels = [
        label
        for table in tables(section(page, heading))
        for row, cells in table.items()
        for label in (row, *cells)
    ]
    return sorted({label for label in labels if SPEED_LABELS.get(label, label) not in printed})
