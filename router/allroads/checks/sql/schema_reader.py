"""Reads a schema from the text of a request: CREATE and ALTER statements, and compact lists of columns.

This uses patterns and not sqlglot, since a schema in a prompt is often abridged or valid in no dialect. The
statements are never run.
"""

import re

from allroads.checks.sql.replies import named_dialects
from allroads.checks.sql.schema import Column, ColumnType, ForeignKey, Schema, TableSchema
from allroads.confidence.text.steps import clip

_MAX_CHARS = 300_000
_NAME = r"""(?:"[^"\n]{1,128}"|`[^`\n]{1,128}`|\[[^\]\n]{1,128}\]|'[^'\n]{1,128}'|[\w$]{1,128}+)"""
_PATH = rf"{_NAME}(?:\.{_NAME}){{0,2}}"
_LIST = r"\s*+\(((?:[^()]|\(\d+\)){1,500}+)\)"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.MULTILINE)


_STATEMENT = _pattern(
    r"\b(?P<verb>create|alter)\s++(?:\w++\s++){0,4}?(?P<what>table|view)\s++"
    rf"(?:if\s+(?:not\s+)?exists\s+)?(?:only\s+)?(?P<path>{_PATH})\s*+"
)
_TOKEN = re.compile(
    r"""(?P<comment>(?:--|//|#\s)[^\n]*|/\*(?s:.*?)(?:\*/|\Z))|'[^'\n]*'|"[^"\n]*"|`[^`\n]*`"""
    r"|[(),;]|\n[ \t\r]*\n|```|[^-/#'\"`(),;\n]+|(?s:.)"
)
_ELLIPSIS = r"\.\.\.|…|\betc\b|\b(?:omitted|truncated|abridged|abbreviated|not shown|and so on)\b"
_MORE_COLUMNS = _pattern(rf"{_ELLIPSIS}|\b(?:more|other|additional|remaining) (?:\w+ )?(?:columns|fields)")
_MORE_OF_ANYTHING = _pattern(
    rf"{_MORE_COLUMNS.pattern}|\b(?:more|other|additional|remaining) (?:\w+ )?tables|among others"
    r"|\balso ha(?:s|ve)\b|\b(?:usual|standard) (?:\w+ )?(?:columns|fields|tables|timestamps)"
    r"|\b(?:partial|simplified|excerpt|subset|part|some)(?: of)?(?: the| my| our)? (?:schema|tables|columns)"
)
_KEY = _pattern(rf"(?:constraint\s+{_NAME}\s+)?(primary\s+key|foreign\s+key|unique)\b[^(]{{0,100}}{_LIST}")
_OTHER_CONSTRAINT = _pattern(
    r"constraint\s|check\s*\(|exclude\s+using|period\s+for|(?:primary|foreign)\s+key"
    rf"|(?:(?:fulltext|spatial)\s+)?(?:key|index)\s*(?:{_NAME}\s*)?\((?!\d|max\))"
)
_REFERENCES = _pattern(rf"(?:\breferences\s|->|→)\s*+({_PATH})(?:{_LIST})?")
_COLUMN = _pattern(rf"({_NAME})[\s:]*((?s:.*))")
_UNIQUE_INDEX = _pattern(
    rf"\bcreate\s+unique\s+index\s[^;(]{{0,200}}?\bon\s+({_PATH})(?:\s+using\s+\w+)?{_LIST}(?!\s*where)"
)
_ADDITION = _pattern(r"(?:with\s+\w+\s+)?add\s+(?:column\s+)?(?:if\s+not\s+exists\s+)?")
_HARMLESS_CHANGE = _pattern(r"owner\s|alter\s|enable\s|check\s")
_DIALECT_SIGNS = {
    "postgres": _pattern(r"\s(?:bigserial|serial|jsonb|timestamptz|character varying)\b|::"),
    "mysql": _pattern(r"\bauto_increment\b"),
    "sqlite": _pattern(r"\bautoincrement\b"),
    "tsql": _pattern(r"\bidentity\s*\(\d|\bdatetime2\b"),
}

_TABLE_LABEL = r"\btable(?: name| called| named)?[:* ]{1,6}"
# Table: singer \n - id (int) \n - name (text)     ## singer \n | Column | Type | \n | id | int |
_ROWS = _pattern(
    rf"(?:{_TABLE_LABEL}|^#{{1,6}} )(?P<path>{_PATH})[*: \r]{{0,4}}\n\s{{0,4}}?"
    r"(?P<label>\W{0,4}(?:columns|fields)[*: \r]{1,4}\n)?"
    r"(?P<rows>(?:[ \t]{0,8}(?:[-*] |[|+])[^\n]*+\n?){2,500}+)"
)
_GRID_HEADER = _pattern(r"\W*(?:column|field|attribute|name)[\w ]*\|[\w ]*type")
_ROW = _pattern(rf"[ \t]*[-*|][ *]+({_NAME})\**(?:\s*$|\s*[|:(-]\s*|\s+)(\w*)(.*)")
# Table singer, columns = [id, name]     Table: singer \n Columns: id, name
_LABELLED = _pattern(
    rf"{_TABLE_LABEL}(?P<path>{_PATH})[\s,:;*(-]{{1,12}}(?:(?:has|with) (?:the )?)?"
    r"(?:columns|fields)[ *]{0,3}[=:]?[ *]{0,3}"
    r"(?:\[(?P<listed>[^\]]{1,5000})\]|(?P<line>(?:,[ \r]{0,2}\n(?=[ \t])|[^\n]){1,5000}))"
)
# singer(id, name)
_CALL = _pattern(
    rf"(?<![\w.$])(?P<path>{_PATH})[*`]{{0,2}} ?\((?P<listed>(?:[^()]|\([^()]{{0,80}}\)){{1,5000}}+)\)"
)
# singer: id, name
_LINE = _pattern(
    rf"(?:^|\|)[-*# \t]{{0,8}}(?:table )?(?P<path>{_PATH})\**+ ?: (?P<line>[^\n|,]{{1,80}},[^\n|]{{1,5000}})"
)
_LISTED_COLUMN = _pattern(rf"{_NAME}(?:[\s:(]++(?P<rest>(?s:.+)))?")
_NOT_A_TABLE = _pattern(r"\b(?:into|references|on|key|using|select|by|where|in|values|over)\s*$")
_STARTS_A_LIST = _pattern(r"(?:\n[-*#`\d. \t]*(?:table:? )?|(?:tables|schema):\s*)\Z")
_RELATION = _pattern(r"\b(\w{1,128}+)\.(\w{1,128}+) ?(?:=|->|→|references) ?(\w++)\.(\w++)")


def read_schema(text: str) -> Schema:
    """Read every table and view that a text defines. The schema is empty if there are none."""
    if len(text) > _MAX_CHARS:
        return Schema(prose=clip(text))
    schema = Schema()
    schema.prose = _read_statements(text, schema)
    for index in _UNIQUE_INDEX.finditer(schema.prose):
        if table := schema.tables.get(_path(index[1])[-1].lower()):
            table.unique.append(_names(index[2]))
    schema.prose = _ROWS.sub(lambda found: _read_rows(found, schema), schema.prose)
    for pattern in (_LABELLED, _CALL, _LINE):
        schema.prose = pattern.sub(lambda found: _read_compact(found, schema), schema.prose)
    _read_relations(schema)
    schema.is_partial |= bool(_MORE_OF_ANYTHING.search(schema.prose))
    definitions = " ".join(table.definition for table in schema.tables.values())
    dialects = named_dialects(schema.prose) or [d for d, s in _DIALECT_SIGNS.items() if s.search(definitions)]
    schema.dialect = dialects[0] if len(dialects) == 1 else ""
    schema.quoted_names = set(re.findall(r'"([^"\n]{1,128})"', text))
    return schema


def _read_statements(text: str, schema: Schema) -> str:
    """Add what CREATE and ALTER statements define to the schema. Return the rest of the text."""
    rest, position = [], 0
    while found := _STATEMENT.search(text, position):
        rest.append(text[position : found.start()])
        path, position = _path(found["path"]), found.end()
        name, action = path[-1].lower(), (found["verb"].lower(), found["what"].lower())
        if action == ("create", "table") and text.startswith("(", position):
            items, position = _split(text, position + 1, in_brackets=True)
            table = _add_table(schema, path, items, text[found.end() : position])
            is_closed = text[position - 1] == ")"
            table.is_partial |= not is_closed or "inherits" in text[position : position + 12].lower()
        elif action == ("create", "view") and text[position : position + 2].lower() == "as":
            items, position = _split(text, position + 2, in_brackets=False)
            schema.views[name] = ", ".join(items)
        elif action == ("alter", "table") and name in schema.tables:
            items, position = _split(text, position, in_brackets=False)
            for item in items:
                if addition := _ADDITION.match(item):
                    _add_item(schema.tables[name], item[addition.end() :])
                elif not _HARMLESS_CHANGE.match(item):
                    schema.tables[name].is_partial = True
            schema.tables[name].definition += text[found.end() : position]
        else:
            schema.may_lack_tables = True
            rest.append(found[0])
    return "\n".join([*rest, text[position:]])


def _split(text: str, start: int, *, in_brackets: bool) -> tuple[list[str], int]:
    """Split at the outermost commas, up to the closing bracket or else the statement's end. Drop comments.

    Return the items, and the position after them.
    """
    items: list[list[str]] = [[]]
    depth, end = 0, start
    for token in _TOKEN.finditer(text, start):
        piece, end = token[0], token.end()
        depth += (piece == "(") - (piece == ")")
        is_blank_line = piece.count("\n") == 2 and piece.isspace()
        if depth < 0 or piece in (";", "```") or (is_blank_line and not in_brackets and not depth):
            break
        if piece == "," and not depth:
            items.append([])
        else:
            items[-1].append(" " if token["comment"] else piece)
    return [item for pieces in items if (item := "".join(pieces).strip())], end


def _add_table(schema: Schema, path: list[str], items: list[str], definition: str) -> TableSchema:
    qualifier = path[-2].lower() if len(path) > 1 else ""
    table = TableSchema(path[-1], qualifier, definition, is_partial=bool(_MORE_COLUMNS.search(definition)))
    for item in items:
        _add_item(table, item)
    if earlier := schema.tables.get(table.name.lower()):
        differs = (earlier.qualifier, [*earlier.columns]) != (qualifier, [*table.columns])
        table.is_ambiguous = earlier.is_ambiguous or differs
    if table.columns:
        schema.tables[table.name.lower()] = table
    else:
        schema.may_lack_tables = True
    return table


def _add_item(table: TableSchema, item: str) -> None:
    """Add one column or constraint to a table."""
    if key := _KEY.match(item):
        columns, says = _names(key[2]), key[1].lower()
    elif _OTHER_CONSTRAINT.match(item) or item == "*":
        return
    elif (column := _COLUMN.match(item)) and column[1].lower() != "like":
        name, says = _unquoted(column[1]), re.sub(r"'[^']*'", "", column[2].lower())
        columns = (name.lower(),)
        table.columns[name.lower()] = Column(name, ColumnType.of(says), "not null" in says)
    else:
        table.is_partial = True
        return
    if re.search(r"\bprimary\s+key\b|\bpk\b", says):
        table.primary_key += tuple(name for name in columns if name not in table.primary_key)
    elif re.search(r"\bunique\b", says):
        table.unique.append(columns)
    if reference := _REFERENCES.search(item):
        path, parent_columns = [part.lower() for part in _path(reference[1])], _names(reference[2] or "")
        if len(path) > 1 and not reference[0][0].isalpha():
            parent_columns = (path.pop(),)
        table.foreign_keys.append(ForeignKey(columns, path[-1], parent_columns))


def _read_rows(found: re.Match[str], schema: Schema) -> str:
    """Add a table that is given with one column a line. Return the text that stays in the prose."""
    path = _path(found["path"])
    lines = [line for line in found["rows"].splitlines() if re.search(r"\w", line)]
    is_grid = bool(lines and _GRID_HEADER.match(lines[0]))
    rows = [row for line in lines[is_grid:] if (row := _ROW.match(line))]
    is_typed = all(ColumnType.of(row[2]) is not ColumnType.UNKNOWN for row in rows)
    is_headed = found[0].startswith("#")
    is_about_columns = is_grid or found["label"] or (is_typed and not is_headed)
    is_list = rows and len(rows) == len(lines) - is_grid and is_about_columns
    # Several words with nothing between them may be one name.
    has_phrase = any(row[2] and not row[0][row.end(1) : row.start(2)].strip() for row in rows)
    if not is_list or (has_phrase and not is_typed) or path[-1].lower() in schema.tables:
        return found[0]
    # A heading may also stand over the columns that are wanted.
    schema.may_lack_tables |= is_headed
    table = _add_table(schema, path, [f"{row[1]} {row[2]}" for row in rows], found["rows"])
    # The rest of a row is a description, in which "unique" or "the primary key of users" declares nothing.
    keys = [row[1] for row in rows if re.search(r"(?i)[|(,] *(?:primary key|pk|pri) *(?:[|),]|$)", row[0])]
    table.primary_key = _names(",".join(keys))
    return "\n"


def _read_compact(found: re.Match[str], schema: Schema) -> str:
    """Add a table that is given as a list of columns. Return the text that stays in the prose."""
    groups, path = found.groupdict(), _path(found["path"])
    listed, after = groups.get("listed"), ""
    if not listed:
        listed, *sentences = re.split(r"(?<!\.)\.(?: |$)", groups["line"].strip(), maxsplit=1)
        listed, after = re.sub(r",? and (?=\w+$)", ", ", listed), "".join(sentences)
    before = ("\n" * (found.start() < 30)) + found.string[max(found.start() - 30, 0) : found.start()]
    items = _split(listed, 0, in_brackets=True)[0]
    is_list = all(map(_is_listed_column, items)) and (len(items) > 1 or found.re is _LABELLED)
    if not is_list or (found.re is _CALL and _NOT_A_TABLE.search(before[-12:].rpartition("\n")[2])):
        schema.may_lack_tables |= found.re is _LABELLED
        return found[0]
    if known := schema.tables.get(path[-1].lower()):
        known.definition += f" {listed}"
        return found[0]
    is_deliberate = found.re is _LABELLED or (found.re is _CALL and bool(_STARTS_A_LIST.search(before)))
    schema.may_lack_tables |= not is_deliberate and not schema.tables
    # "I have a table ..." does not say that there is no other.
    schema.may_lack_tables |= bool(re.search(r"(?i)\b(?:a|my|our|the) \Z", before))
    table = _add_table(schema, path, items, listed)
    first, singular = next(iter(table.columns), ""), table.name.lower().removesuffix("s")
    if not table.primary_key and first in ("id", f"{singular}_id", f"{singular}id"):
        table.primary_key = (first,)
    # What only looks like a table may be part of the question.
    return f"\n{after}" if is_deliberate else found[0]


def _is_listed_column(item: str) -> bool:
    """Return whether an item is a name, perhaps with a type or a key, and not a phrase or an expression."""
    if item == "*" or _MORE_COLUMNS.search(item) or _KEY.match(item):
        return True
    if item[0] == "'" or item[0].isdigit() or not (column := _LISTED_COLUMN.fullmatch(item)):
        return False
    rest = column["rest"]
    is_key = rest and re.match(r"(?i)[pf]k\b|primary|foreign|references|unique|not null|time|blob|->|→", rest)
    return not rest or bool(is_key) or ColumnType.of(rest) is not ColumnType.UNKNOWN


def _read_relations(schema: Schema) -> None:
    """Add the foreign keys that follow a compact list, as in `Foreign_keys = [a.b_id = b.id]`."""
    for line in re.findall(r"(?i)foreign[_ ]keys?\b[^\n]*(?:\n[-* ][^\n]*)*", schema.prose):
        for relation in _RELATION.findall(line.lower()):
            child, column, parent, key = relation
            if child in schema.tables and schema.tables[child].primary_key == (column,):
                parent, key, child, column = relation
            if child in schema.tables:
                schema.tables[child].foreign_keys.append(ForeignKey((column,), parent, (key,)))


def _unquoted(name: str) -> str:
    return name[1:-1] if name[0] in "\"`['" else name


def _path(text: str) -> list[str]:
    # BigQuery quotes a whole path, as in `project.dataset.table`.
    return [part for name in re.findall(_NAME, text) for part in _unquoted(name).split(".")]


def _names(text: str) -> tuple[str, ...]:
    return tuple(_unquoted(name[0]).lower() for item in text.split(",") if (name := re.search(_NAME, item)))
