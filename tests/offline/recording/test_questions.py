import gzip
from pathlib import Path

import pytest

from allroads.errors import InputError
from tests.offline.recording.support import inputs

EXPECTED = [("A pen costs $3, a pad $5. Café?", "12"), ("Two\nlines", "1250.5")]
CLEAN = 'question,gold\n"A pen costs $3, a pad $5. Café?",12\n"Two\nlines",1250.5\n'
FIRST = '{"question": "A pen costs $3, a pad $5. Café?", "gold": 12}'
SECOND = '{"Prompt": "Two\\nlines", "answer": "1250.5"}'

SAVED = {
    "clean": CLEAN.encode(),
    "excel": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16, big end first": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "unicode text": 'Question\tGold\r\nA pen costs $3, a pad $5. Café?\t12\r\n"Two\nlines"\t1250.5'.encode(
        "utf-16"
    ),
    "semicolons": 'sep=;\nquestion;gold\nA pen costs $3, a pad $5. Café?;12\n"Two\nlines";1.250,5\n'.encode(),
    "spaced thousands": f'question;gold\n{EXPECTED[0][0]};12\n"Two\nlines";1\xa0250,5\n'.encode(),
    "prompt or input": f'prompt,input,gold\n"{EXPECTED[0][0]}",,12\n,"Two\nlines",1250.5'.encode(),
    "title and empty rows": f"Questions,\n,\n{CLEAN},\n\n".encode(),
    "pasted twice": (CLEAN * 2).encode(),
    "fenced": f"```csv\n{CLEAN}```\n".encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0").encode(),
    "json lines": f"{FIRST}\r\n\r\n{SECOND}".encode(),
    "json lines with a comment": f"# mine\n{FIRST}\n{SECOND}\n".encode(),
    "json array": f"[\n{FIRST},\n{SECOND}\n]".encode(),
}


def read_questions(path):
    return inputs(path).entries


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_questions(tmp_path, form):
    (path := tmp_path / "questions").write_bytes(SAVED[form])
    assert [(q.question, q.gold) for q in read_questions(path)] == EXPECTED


def test_gold_is_optional_and_zero_is_an_answer(tmp_path):
    (path := tmp_path / "q.jsonl.gz").write_bytes(
        gzip.compress(b'{"question": "a"}\n{"question": "b", "gold": " "}\n{"question": "c", "gold": 0}')
    )
    assert [q.gold for q in read_questions(path)] == [None, None, "0"]


def test_a_single_column_keeps_its_commas(tmp_path):
    (path := tmp_path / "q.csv").write_text("question\nOne, two or three?\n")
    assert [q.question for q in read_questions(path)] == ["One, two or three?"]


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
        ("prompt,input\nAdd these.,2 and 3", "line 2: both 'prompt' and 'input' could be the question"),
        ("question,question\na,b", "line 2: both 'question' and 'question'"),
        ('{"instruction": "Add these.", "input": "2 and 3"}', "line 1: both 'instruction' and 'input'"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (path := tmp_path / "q.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_questions(path)


@pytest.mark.parametrize(
    ("data", "line"),
    [
        pytest.param("question,gold\r\nСколько яиц?,18".encode("cp1251"), 2, id="windows-1251"),
        pytest.param(CLEAN.replace("\n", "\r").encode("cp1252"), 2, id="windows-1252"),
        pytest.param(CLEAN.encode("utf-8-sig") + b"\x92Tis?,3\n", 5, id="one stray byte"),
        pytest.param(CLEAN.encode("utf-16")[:-1], 4, id="utf-16 cut short"),
        pytest.param("question\nСколько?".encode("utf-16-le"), 1, id="utf-16 with no mark"),
        pytest.param(CLEAN.encode("utf-32"), 1, id="utf-32"),
        pytest.param(b"PK\x03\x04\x14\x00\x06\x00\x08\x00\xa4\x9b", 1, id="workbook"),
    ],
)
def test_another_encoding_is_refused_and_never_garbled(tmp_path, data, line):
    (path := tmp_path / "q.csv").write_bytes(data)
    with pytest.raises(InputError, match=rf"q\.csv, line {line}: .* Save the file as UTF-8"):
        read_questions(path)


def test_the_example_answers_follow_from_their_arithmetic():
    path = Path(__file__).parents[3] / "examples" / "word-problems.csv"
    sums = [line.rpartition(",")[2] for line in path.read_text().splitlines()[1:]]
    assert [float(q.gold) for q in read_questions(path)] == [eval(each) for each in sums]


def test_a_sheet_may_give_a_system_prompt_and_a_tag_and_other_columns_are_told(tmp_path):
    (path := tmp_path / "q.csv").write_text(
        "System prompt,Question,Tag,Context\nBe brief.,Why?,shop,x\n,Why?,,\n"
    )
    found, why = inputs(path), {"role": "user", "content": "Why?"}
    assert [(each.request["messages"], each.tag) for each in found.entries] == [
        ([{"role": "system", "content": "Be brief."}, why], "shop"),
        ([why], None),
    ]
    assert found.unsent.counts == {"Context": 1}


def test_a_body_of_the_responses_api_keeps_its_instructions(tmp_path):
    (path := tmp_path / "q.jsonl").write_text('{"model": "m", "instructions": "Be brief.", "input": "Why?"}')
    assert [each["content"] for each in inputs(path).entries[0].request["messages"]] == ["Be brief.", "Why?"]


def test_a_question_is_still_asked_where_its_row_also_holds_a_conversation(tmp_path):
    (path := tmp_path / "q.jsonl").write_text('{"problem": "Why?", "messages": [{"role": "user"}]}')
    assert ([q.question for q in read_questions(path)], inputs(path).unsent.counts) == (
        ["Why?"],
        {"messages": 1},
    )


def test_a_gold_answer_that_a_data_frame_wrote_as_nan_is_absent(tmp_path):
    (path := tmp_path / "q.jsonl").write_text('{"question": "a", "gold": NaN, "tag": NaN}')
    assert [(q.gold, q.tag) for q in read_questions(path)] == [(None, None)]
