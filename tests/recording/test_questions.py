import gzip
from pathlib import Path

import pytest

from allroads.errors import InputError
from allroads.recording.questions import read_questions

EXPECTED = [("A pen costs $3, a pad $5. Café?", "12"), ("Two\nlines", "1250.5")]
CLEAN = 'question,gold\n"A pen costs $3, a pad $5. Café?",12\n"Two\nlines",1250.5\n'
FIRST = '{"question": "A pen costs $3, a pad $5. Café?", "gold": 12}'
SECOND = '{"Prompt": "Two\\nlines", "answer": "1250.5"}'

SAVED = {
    "clean": CLEAN.encode(),
    "excel": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "unicode text": 'Question\tGold\r\nA pen costs $3, a pad $5. Café?\t12\r\n"Two\nlines"\t1250.5'.encode(
        "utf-16"
    ),
    "semicolons": 'sep=;\nquestion;gold\nA pen costs $3, a pad $5. Café?;12\n"Two\nlines";1.250,5\n'.encode(),
    "title and empty rows": f"Questions,\n,\n{CLEAN},\n\n".encode(),
    "pasted twice": (CLEAN * 2).encode(),
    "fenced": f"```csv\n{CLEAN}```\n".encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0").encode(),
    "json lines": f"{FIRST}\r\n\r\n{SECOND}".encode(),
    "json lines with a comment": f"# mine\n{FIRST}\n{SECOND}\n".encode(),
    "json array": f"[\n{FIRST},\n{SECOND}\n]".encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_questions(tmp_path, form):
    (path := tmp_path / "questions").write_bytes(SAVED[form])
    assert [(q.text, q.gold) for q in read_questions(path)] == EXPECTED


def test_gold_is_optional_and_zero_is_an_answer(tmp_path):
    (path := tmp_path / "q.jsonl.gz").write_bytes(
        gzip.compress(b'{"question": "a"}\n{"question": "b", "gold": " "}\n{"question": "c", "gold": 0}')
    )
    assert [q.gold for q in read_questions(path)] == [None, None, "0"]


def test_a_single_column_keeps_its_commas(tmp_path):
    (path := tmp_path / "q.csv").write_text("question\nOne, two or three?\n")
    assert [q.text for q in read_questions(path)] == ["One, two or three?"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no questions"),
        ("text,gold\na,1", "no column named 'question'"),
        ("question,gold\none, two,3", "line 2: more cells than columns"),
        ('question,gold\n"never closed,1\nb,2\n', "line 2: a quotation mark is never closed"),
        ("question,gold\n,3", "line 2: the question is missing"),
        ("question,gold\na,1\na,2", "line 3: this question came earlier"),
        ("question;gold\na;1.250", "line 2: the answer 1.250 can be read in two ways"),
        ('{"question": "a"}\n{"question": ', "line 2: not valid JSON"),
        ("[1]", "item 1: should be an object"),
        ("PK\x03\x04", "Save it as CSV"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (path := tmp_path / "q.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_questions(path)


def test_the_example_answers_follow_from_their_arithmetic():
    path = Path(__file__).parents[2] / "examples" / "word-problems.csv"
    sums = [line.rpartition(",")[2] for line in path.read_text().splitlines()[1:]]
    assert [float(q.gold) for q in read_questions(path)] == [eval(each) for each in sums]
