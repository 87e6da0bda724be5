import pytest

from allroads.checks.sql.schema import ColumnType, ForeignKey
from allroads.checks.sql.schema_reader import read_schema


@pytest.mark.parametrize(
    "text",
    [
        "CREATE TABLE shop (id INT, city TEXT); CREATE TABLE sale (shop_id INT, price DECIMAL(8, 2));",
        "create table if not exists public.shop(\n id serial, -- it's (unique\n city text /* a, b */\n)\n"
        "/* 3 rows from shop:\nid\tcity\n1\tOslo (NO)\n*/\ncreate table sale (shop_id int, price money)",
        "CREATE TABLE `shop` (`id` int(11), `city` enum('a,b', 'c') COMMENT 'x, y', KEY `k` (`city`(9)))"
        " ENGINE=InnoDB;\nCREATE TABLE `sale` (`shop_id` int, `price` double, CHECK (price > 0));",
        "CREATE TABLE [dbo].[Shop] ([Id] [int] IDENTITY(1,1), [City] [nvarchar](max))\nGO\n"
        "CREATE TABLE [dbo].[Sale] ([Shop_Id] int, [Price] money)",
        "CREATE OR REPLACE TABLE `p.d.shop` (id INT64, city STRING);\nCREATE TABLE sale (shop_id INT);\n"
        "ALTER TABLE sale ADD COLUMN price REAL;\nINSERT INTO sale (shop_id, price) VALUES (1, 2);",
        "Tables:\n- shop(id, city)\n- sale(shop_id, price)",
        "Given shop(id INT PK, city VARCHAR(9)) and sale(shop_id -> shop.id, price), use count(*).",
        "Table shop, columns = [*,id,city]\nTable sale, columns = [*,shop_id,price]",
        "Table: shop\nColumns: id (integer), city (text)\n\nTable: sale\nColumns: shop_id, price",
        "The table shop has columns id, city. The rest follows.\nTable sale with columns: shop_id, price.",
        "| shop : id , city | sale : shop_id , price |",
        "### Tables\n# shop ( id, city )\n# sale ( shop_id, price )\n#",
    ],
)
def test_a_schema_is_read_however_it_is_written(text):
    tables = read_schema(text).tables
    assert {name: [*table.columns] for name, table in tables.items()} == {
        "shop": ["id", "city"],
        "sale": ["shop_id", "price"],
    }
    assert not any(table.is_partial for table in tables.values())


def test_types_and_keys_are_read_from_every_place():
    schema = read_schema("""
        CREATE TABLE s.a (id bigint NOT NULL, key varchar(9) UNIQUE, at timestamp with time zone, ok bool);
        CREATE TABLE b (x int REFERENCES s.a, y int, z date, CONSTRAINT pk PRIMARY KEY (x, y DESC));
        ALTER TABLE ONLY s.a ADD CONSTRAINT a_pkey PRIMARY KEY (id);
        ALTER TABLE b ADD FOREIGN KEY (y) REFERENCES a (id);
        CREATE UNIQUE INDEX i ON b USING btree (z);
        CREATE VIEW v AS SELECT x, y FROM b;
    """)
    a, b = schema.tables.values()
    assert [column.type.name for column in a.columns.values()] == ["INTEGER", "TEXT", "TIMESTAMP", "BOOLEAN"]
    assert (a.qualifier, a.keys, a.columns["id"].not_null) == ("s", [("id",), ("key",)], True)
    assert (b.keys, b.columns["z"].type) == ([("x", "y"), ("z",)], ColumnType.DATE)
    assert b.foreign_keys == [ForeignKey(("x",), "a", ()), ForeignKey(("y",), "a", ("id",))]
    assert schema.views == {"v": "SELECT x, y FROM b"}


def test_foreign_keys_may_follow_a_compact_list():
    schema = read_schema("Table a, columns = [id,n]\nTable b, columns = [m,x]\nForeign_keys = [a.id = b.x]")
    assert schema.tables["b"].foreign_keys == [ForeignKey(("x",), "a", ("id",))]


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("Use MySQL. CREATE TABLE t (id serial)", "mysql"),
        ("CREATE TABLE t (id serial)", "postgres"),
        ("CREATE TABLE t (spark int)", ""),
        ("From MySQL to Postgres: CREATE TABLE t (a int)", ""),
    ],
)
def test_the_dialect_is_the_one_named_or_else_the_one_the_tables_show(text, dialect):
    assert read_schema(text).dialect == dialect


@pytest.mark.parametrize(
    "text", ["What is a join?", "Explain f(1, 2) (briefly, if you can).", "a: b c, d e f"]
)
def test_prose_holds_no_schema(text):
    assert read_schema(text).tables == {}


@pytest.mark.parametrize("piece", ["CREATE TABLE t (", "a(", "[", " ", "create ", "/*", "t: a,", "table t "])
def test_long_repeated_text_is_read_to_its_end(piece):
    assert read_schema(piece * (30_000 // len(piece))).tables.keys() <= {"t"}
