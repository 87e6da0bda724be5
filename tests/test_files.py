import pytest

from allroads.errors import InputError
from allroads.files import parse_json, read_json_lines, read_yaml


def test_escaped_emoji_are_joined_and_halves_mended_in_json_and_yaml(tmp_path):
    (path := tmp_path / "file").write_text(r'{"\ud83d": "\ud83d\ude00 \ude00"}')
    [(where, line)] = read_json_lines(path)
    assert parse_json(line, where) == read_yaml(path) == {"\ufffd": "😀 \ufffd"}


def test_json_lines_end_only_at_line_ends_and_keep_their_numbers(tmp_path):
    (path := tmp_path / "file").write_bytes('"a\u2028b"\r\r\n\ufeff2\n'.encode())
    assert list(read_json_lines(path)) == [(f"{path}, line 1", '"a\u2028b"'), (f"{path}, line 3", "2")]


def test_a_fault_in_one_line_is_placed_by_its_column():
    with pytest.raises(InputError, match=r"^f, line 7: not valid JSON \(trailing comma at column 4\)$"):
        parse_json("[1,]", "f, line 7")
