import gzip
import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ACCESS = '10.1.11.144 - - [28/Mar/2022:08:50:57 +0000] "GET /a,b HTTP/1.1" 200 16559 "-" "Probe (a, b)"'
PEOPLE = "id,Full name,score,ok\n1,Ann,1.5,true\n2,Bo,,FALSE\n"
PEOPLE_SCHEMA = "id:bigint full_name:string score:double ok:boolean"
BOOKS = '<s xmlns="u"><book id="1"><t>A</t><by>x</by><by>y</by></book><book id="2"><p c="E">1.5</p></book></s>'


def parquet(**columns):
    pq.write_table(pa.table(columns), content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "options", "classification", "schema"),
    [
        (parquet(Id=[1], tags=[["a"]]), [], "parquet", "id:bigint tags:array<string>"),
        ('{"a":1,"b":{"c":null}}\n{"A":1.5,"b":{"d":[1]}}', [], "json", "a:double b:struct<c:string,d:array<bigint>>"),
        ('{"a":1,"b":2}\n\n{"a":"x","b":99999999999999999999}\n{"a', [], "json", "a:string b:string"),
        ('{"@t":1,"t":2,"m":{"1234567":1}}', [], "json", "t_c77ccc:bigint t:bigint m:map<string,string>"),
        ('[\n{"a":1},\n{"b":true}\n]', [], "json", "a:bigint b:boolean"),
        (json.dumps([{"a": "x" * 6000}] * 2000, indent=1), [], "json", "a:string"),
        (json.dumps({"r": [{"a": 1}]}, indent=2), [], "json", "r:array<struct<a:bigint>>"),
        ('{"r": {"x y": [{"a": 1}]}}', ["--json-path", "$.r['x y'][*]"], "json", "a:bigint"),
        (PEOPLE, [], "csv", PEOPLE_SCHEMA),
        ("\ufeff\n" + PEOPLE.replace(",", ";").replace("\n", "\r\n\r\n"), [], "csv", PEOPLE_SCHEMA),
        (gzip.compress(PEOPLE.replace(",", "\t").encode(), mtime=0), [], "csv", PEOPLE_SCHEMA),
        ("Staff list,,,\n,,,\n" + PEOPLE, [], "csv", PEOPLE_SCHEMA),
        ("Who,,How,\n" + PEOPLE, [], "csv", PEOPLE_SCHEMA),
        (PEOPLE.replace("\n", ",\n"), [], "csv", PEOPLE_SCHEMA),
        ("name,city\nAnn Lee,New York\n", [], "csv", "name:string city:string"),
        (PEOPLE.replace(",", "~"), ["--delimiter", "~"], "csv", PEOPLE_SCHEMA),
        ('a,a,,zip\n"x, ""y""",1,2,01234\n', [], "csv", "a:string a_2:bigint col2:bigint zip:string"),
        ("item;price\ntea;1,5\njam;2,25\n", [], "csv", "item:string price:string"),
        ("1,x\n2,y\n", [], "csv", "col0:bigint col1:string"),
        ("Ann,Oslo\nBo,Rome\n", ["--no-header"], "csv", "col0:string col1:string"),
        (BOOKS, ["--row-tag", "book"], "xml", "_id:bigint t:string by:array<string> p:struct<_c:string,_value:double>"),
        ("7 ERFIV-2\n", ["--grok", "%{INT:n:long} %{ID:myId}", "--custom", "ID .+"], "grok", "n:bigint my_id:string"),
        (PEOPLE, ["--grok", "^%{IP:ip} ", "--row-tag", "x", "--json-path", "$.x"], "csv", PEOPLE_SCHEMA),
        (f"{ACCESS}\n" * 2, [], "combined_apache", "clientip:string"),
        (f'{ACCESS} "-"\n' * 2, [], "nginx", "clientip:string"),
        ("2026-03-28 08:00:00,123 - app - INFO - up\n" * 2, [], "python", ""),
    ],
    ids=lambda value: ascii(value)[:24],
)  # fmt: skip
def test_schemas(crawl, content, options, classification, schema):
    table = crawl({"file": content}, *options)["data"]
    is_shipped_log = "input.format" in table["parameters"] and not options
    assert (table["classification"], table["schema"][: len(schema) if is_shipped_log else None]) == (
        classification,
        schema,
    )


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("Dear reader,\nthis is prose.\nIt goes on.\n", [], "--grok"),
        ("Well, hello\nSo, goodbye\n", [], "--grok"),
        ("DEBUG 2018-07-12 ERFIV-23869 “HI, YOU”\n" * 3, [], "--grok"),
        ("28.03 08:00:00,123 up\n28.03 08:00:01,456 down\n", [], "--grok"),
        ("| a | b |\n|---|---|\n| 1 | 2 |\n", [], "--grok"),
        (b"\xff\xfea\x00", [], "not UTF-8"),
        (b"\0\0\0", [], "binary"),
        ("Hello, world", [], "--grok"),
        ("\n \n", [], "blank"),
        (parquet(a=[1])[:-9], [], "cut off"),
        (gzip.compress(PEOPLE.encode(), mtime=0)[:-12], [], "damaged gzip"),
        ('{\n"a": 1,\n"b": ,\n"c": 2,\n', [], "line 3"),
        ('{"a":' * 100_000, [], "nested too deeply"),
        ("<a>1,2</a>\n<a>3,4</a>", [], "--row-tag"),
        (BOOKS, ["--row-tag", "item"], "no <item>"),
        ('<!DOCTYPE r [<!ENTITY e "x">]><r><b><t>&e;</t></b></r>', ["--row-tag", "b"], "never expanded"),
        ("one\ntwo\n3\n", ["--grok", "%{INT:n}"], "matches 1 of 3 lines"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_what_is_unknown_says_why(crawl, content, options, cause):
    table = crawl({"file": content}, *options)["data"]
    assert (table["classification"], table["columns"]) == ("UNKNOWN", [])
    assert cause in table["notes"][0]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("a;b\nx;1,5\ny;2,5\n", "column b is text, since Athena cannot read numbers with separators"),
        ("a,b\n1,1\n2,2\n3,N/A\n", "such as 'N/A'"),
        ("name,city\nAnn,Oslo\n", "--no-header"),
        ('a,b\n1,"x\ny"\n', "line break"),
        ("Title\n" + PEOPLE, "starts at line 2"),
        ('{"a":1}\n{"a":2}\noops', "not JSON objects"),
    ],
)
def test_guesses_and_surprises_are_noted(crawl, content, note):
    assert note in " ".join(crawl({"file": content})["data"]["notes"])


@pytest.mark.parametrize(
    ("files", "serde", "parameters"),
    [
        (["\nTitle\n" + PEOPLE], "LazySimpleSerDe", {"field.delim": ",", "skip.header.line.count": "3"}),
        (['a;b\n"x;y";1\n', "a;b\nx;1\n"], "OpenCSVSerde", {"separatorChar": ";", "quoteChar": '"'}),
        (['{"h": {"User-Agent": "x"}}'], "JsonSerDe", {"mapping.user_agent": "user-agent"}),
        ([ACCESS], "GrokSerDe", {"input.format": "%{COMBINEDAPACHELOG}"}),
    ],
)
def test_serdes(crawl, files, serde, parameters):
    table = crawl({f"{number}.txt": content for number, content in enumerate(files)})["data"]
    assert table["serde"].endswith(serde)
    assert table["parameters"].items() >= parameters.items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "does not exist"),
        (["data", "--json-path", "records[*]"], "not a JSON path"),
        (["data", "--grok", "%{NOPE:x}"], "NOPE"),
        (["data", "--grok", "%{WORD}"], "captures nothing"),
        (["data", "--delimiter", "ab"], "one character"),
        (["data", "--custom", "A b"], "--grok"),
        (["data", "--database", "logs"], "must be on S3"),
    ],
)
def test_refusals(crawl, cli, arguments, message):
    crawl({"a.csv": PEOPLE})
    outcome = cli("crawl", *arguments)
    assert (outcome.code, message in outcome.err) == (1, True), outcome.err


def test_one_file_in_each_output_format(crawl, cli, tmp_path):
    crawl({"=a\x1b[31m.csv": PEOPLE})
    shown = cli("crawl", "data/=a\x1b[31m.csv").out
    assert shown.startswith(f"a_31m (csv, files: 1) at {tmp_path}/data/=a\\x1b[31m.csv\n")
    assert "full_name  string" in shown
    assert cli("crawl", "data", "--format", "csv").out.splitlines()[1] == f"data,csv,{tmp_path}/data/,,id,bigint,"


@pytest.mark.parametrize(
    ("content", "schema", "parameters"),
    [
        (
            '#Version: 1.0\n#Fields: date cs(Host) sc-status\n2026-03-28\ta "b\t200\n2026-03-28\t-\t-',
            "date:string cs_host:string sc_status:bigint",
            {"field.delim": "\t", "skip.header.line.count": "2", "serialization.null.format": "-"},
        ),
        (
            "#Software: IIS, 10\n#Date: 2026-03-28\n#Fields: s-ip time-taken\n10.0.0.1 15\n#Date: 2026-03-29\n::1 -",
            "s_ip:string time_taken:bigint",
            {"field.delim": " ", "skip.header.line.count": "3"},
        ),
        (
            "version account-id bytes log-status\n2 012345678901 40 OK\n2 012345678901 - NODATA",
            "version:bigint account_id:string bytes:bigint log_status:string",
            {"field.delim": " ", "serialization.null.format": "-"},
        ),
        ('n agent took\n1 "a b" 0.5\n2 - -', "n:bigint agent:string took:double", {"separatorChar": " "}),
        ('id,path\n1,"C:\\new"\n2,"D:\\logs\\"', "id:bigint path:string", {"escapeChar": "\x7f"}),
        ('id,said,n\n1,"a \\"b, c\\" d",2', "id:bigint said:string n:bigint", {"escapeChar": "\\"}),
        (
            '{"id":1,"ID":"x","User":{"a":1}}',
            r"id:bigint id_\w+:string user:struct<a:bigint>",
            {"case.insensitive": "false", "mapping.user": "User"},
        ),
        (b"id,name\n1,caf\xe9\n2,b", "id:bigint name:string", {"field.delim": ","}),
    ],
)
def test_what_athena_must_be_told(crawl, content, schema, parameters):
    table = crawl({"a": content})["data"]
    assert re.fullmatch(schema, table["schema"])
    assert table["parameters"].items() >= parameters.items()
