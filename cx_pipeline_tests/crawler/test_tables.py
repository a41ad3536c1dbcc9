import dagster as dg
import pytest

from cx_pipeline.defs import build_definitions
from cx_pipeline.errors import SettingsError
from cx_pipeline.storage import open_store
from cx_pipeline_tests.support.glue import Glue

AB, ABC, XY, CSV = '{"a":1,"b":2}', '{"a":1,"b":2,"c":3}', '{"x":1,"y":2}', "a,b\n1,2\n"


@pytest.fixture
def glue(aws):
    return Glue(aws)


@pytest.mark.parametrize(
    ("files", "options", "tables"),
    [
        ({"t/dt=1/hr=2/f": AB, "t/dt=2/hr=2/f": XY, "t/_SUCCESS": "x", "t/.tmp/f": CSV}, [], {"t": "a b x y | dt hr"}),
        ({"t/2026/03/f": AB, "t/2026/04/f": ABC}, [], {"t": "a b c | partition_0 partition_1"}),
        ({"eu/d=1/f": AB, "us/d=1/f": ABC}, [], {"data": "a b c | partition_0 d"}),
        ({"eu/f": AB, "us/f": ABC}, ["--table-level", "1"], {"eu": "a b |", "us": "a b c |"}),
        ({"eu/f": AB, "us/f": XY}, ["--table-level", "0"], {"data": "a b x y | partition_0"}),
        ({"users/f": AB, "Web Hits/f": XY, "c/f": CSV}, [], {"users": "a b |", "web_hits": "x y |", "c": "a b |"}),
        ({"one.csv": CSV, "two.csv.gz": "b,a\n1,2\n"}, [], {"one": "a b |", "two": "b a |"}),
        ({"f": AB, "g": ABC, "README": "Hello."}, ["--table-prefix", "p_"], {"p_data": "a b c |"}),
        ({"f": AB, "x/g.bak": XY}, ["--exclude", "*.bak"], {"data": "a b |"}),
        ({"d=1/f": CSV, "d=2/f": "a,b,c\n"}, [], {"data": "a b c | d"}),
        ({"a=1/f": AB}, [], {"data": "b | a"}),
        ({"a=1/f": CSV}, [], {"data": "a b | a_2"}),
    ],
)
def test_grouping(crawl, files, options, tables):
    found = {
        name: " ".join([*(column["name"] for column in table["columns"]), "|", *table["partition_keys"]])
        for name, table in crawl(files, *options).items()
    }
    assert found == tables


def test_mismatched_files_are_named_and_clashing_names_are_told_apart(crawl):
    tables = crawl({"p/t/d=1/f": AB, "p/t/d=2/f": AB, "p/t/d=3/f": CSV, "p/t/d=3/e=1/f": AB, "q/t/f": XY})
    assert [name[:2] for name in tables] == ["t_", "t_"]
    layout, mismatch = next(iter(tables.values()))["notes"]
    assert layout.endswith("p/t/d=3/e=1.")
    assert mismatch.endswith("misread them: p/t/d=3/f.")


def test_glue_gains_columns_and_partitions_and_loses_none_unasked(crawl, bucket, glue):
    at = f"s3://{bucket}/t"

    def register(files, *options):
        return crawl(files, "--database", glue.name, *options, at=at)["t"]["glue"]

    assert register({"d=a%3Ab/f": '{"old":1,"n":1,"s":{"a":1}}'}, "--dry-run")["action"] == "create"
    assert not glue.exists()
    register({})
    assert glue.partitions("t")["a:b"]["Location"] == f"{at}/d=a%3Ab/"
    assert register({})["action"] == "none"

    open_store(at).delete(["d=a%3Ab/f"])
    planned = register({"d=2/f": '{"new":true,"n":"x","s":{"b":1}}'}, "--dry-run")
    assert list(glue.partitions("t")) == ["a:b"]
    assert register({}) == planned
    assert (planned["columns_added"], planned["partitions_added"], planned["partitions_updated"]) == (["new"], 1, 1)
    assert "n stays bigint, though the files hold string" in planned["notes"][0]
    assert glue.columns("t") == {"old": "bigint", "n": "bigint", "s": "struct<a:bigint,b:bigint>", "new": "boolean"}
    assert [len(storage["Columns"]) for storage in glue.partitions("t").values()] == [4, 4]

    register({}, "--prune")
    assert glue.columns("t") == {"new": "boolean", "n": "string", "s": "struct<b:bigint>"}
    assert list(glue.partitions("t")) == ["2"]


def test_a_foreign_table_and_reordered_columns_are_refused(crawl, bucket, glue):
    at, options = f"s3://{bucket}", ("--database", glue.name)
    glue.create_foreign("theirs", f"{at}/theirs/")
    tables = crawl({"theirs/f": AB, "mine/f": 'a,b\n1,"2"\n', "prose/f": "Hello."}, *options, at=at, code=1)
    assert {name: (table["glue"] or {}).get("action") for name, table in tables.items()} == {
        "mine": "create",
        "prose": None,
        "theirs": "fail",
    }
    assert glue.columns("theirs") == {"theirs": "int"}
    assert crawl({"f": CSV}, *options, at=f"{at}/mine")["mine"]["glue"]["action"] == "none"  # still expects quotes
    refused = crawl({"f": "b,a\n1,2\n"}, *options, at=f"{at}/mine", code=1)["mine"]["glue"]
    assert "another order of columns" in refused["notes"][0]


def test_a_configured_crawl_is_an_asset_with_a_job_and_a_schedule(site, bucket, glue, cli):
    open_store(f"s3://{bucket}").write("app/a.log", b"7 ERFIV-2\n")
    toml = f"""
        [[crawls]]
        name = "drop"
        location = "s3://{bucket}"
        glue_database = "{glue.name}"
        schedule = "30 2 * * *"
        classifiers = [{{ kind = "grok", pattern = "%{{INT:n:int}} %{{ID:user}}", custom_patterns = 'ID \\S+' }}]
    """
    site.configure(toml)
    definitions = build_definitions(site.settings)
    dg.Definitions.validate_loadable(definitions)
    assert definitions.resolve_schedule_def("crawl_drop_schedule").cron_schedule == "30 2 * * *"
    result = definitions.resolve_job_def("crawl_drop").execute_in_process()
    assert result.asset_materializations_for_node("drop")[0].metadata["tables"].value == 1
    assert glue.table("app")["StorageDescriptor"]["SerdeInfo"]["Parameters"] == {
        "input.format": "%{INT:n:int} %{ID:user}",
        "input.grokCustomPatterns": r"ID (?:\S+)",
    }
    assert "Glue: no change to app." in cli("crawl", "drop").out
    site.configure(toml.replace("30 2 * * *", "nightly"))
    with pytest.raises(SettingsError, match="not a cron expression"):
        build_definitions(site.settings)


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        ('kind = "xml"', "needs row_tag"),
        ('kind = "csv", json_path = "$"', 'json_path belongs to kind = "json"'),
        ('kind = "avro"', "Choose from"),
        ('kind = "csv", delimeter = ";"', "Did you mean 'delimiter'"),
    ],
)
def test_bad_classifier_settings(site, classifier, message):
    with pytest.raises(SettingsError, match=message):
        site.configure(f'[[crawls]]\nname = "c"\nlocation = "x"\nclassifiers = [{{ {classifier} }}]')
