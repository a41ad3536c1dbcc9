"""Writes the stored lake of a released format: `python -m cx_pipeline_tests.formats.write_lake NAME`.

Run it once, at the released commit. The tarball holds an archive, its settings, the lake, an export, and every row as
that release read it. The lake records where it was built, so that is a folder with a neutral name.
"""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import polars as pl

import cx_pipeline as cx
from cx_pipeline_tests.support.archives import Site, event, numbered

BUILT_AT = Path("/tmp/cx_stored_lake")
HOURS = "2026-03-28T08", "2026-03-28T09", "2026-03-29T00"
SETTINGS = """
[fields]
maps = ["data.headers"]

[[classifiers]]
name = "timings"
field = "data.message"
pattern = "took %{INT:ms:long} ms"

[[aggregates]]
name = "by_status"
group_by = ["data.status"]
measures = { events = "count", total = "sum(data.ms)" }

[exports.numbers]
destination = "export"
message_matcher = "Type == 'shop'"
json_objects = ["Payload"]
s3_path_dimensions = [{ name = "day", source = "Fields[dt]" }]
parquet_schema = "message m { required int64 n; }"
"""


def rows_of(frame):
    """As JSON values, in an order that does not depend on the files, and without nulls."""
    rows = [{name: value for name, value in row.items() if value is not None} for row in frame.to_dicts()]
    return sorted(json.loads(json.dumps(rows, default=str)), key=lambda row: json.dumps(row, sort_keys=True))


def write_history(site):
    def put(name, rows, hour, minute, team="1"):
        """Whole seconds, which a tarball keeps: on disk, a file's time is its version."""
        key = site.put(name, rows, hour=hour, team=team)
        os.utime(site.source.url_of(key), (1_774_800_000 + 60 * minute,) * 2)
        return key

    def api(hour, prefix, *payloads, **metadata):
        return [event(data, "api", hour=hour, logid=f"{prefix}-{n}", **metadata) for n, data in enumerate(payloads)]

    first, second, third = HOURS
    kinds = [{"status": 200, "ms": 0, "ok": True, "user_id": 2**53 + 1, "message": "took 12 ms"}] * 4
    kinds += [{"status": "503", "ms": 7, "ok": "false", "tags": ["a", "b"]}, {"status": "timeout", "tags": []}]
    odd = [{"headers": {"host": "a", "x-n": 1}}, {"by": {"10.0.0.1": 2.5}}, {"items": [{"sku": "é"}]}, "plain text"]
    expiring = put("expiring", api(first, "a", *kinds) + api(first, "b", *odd, severity="Error"), first, 0)
    put("other_team", [event({"note": "-"}, "api", logid=None)] * 2, first, 1, team="2")
    small = [put(f"small_{n}", numbered([n, n + 10], hour=second), second, 2 + n) for n in (1, 2)]
    site.build(first)
    site.build(second)

    put("merged", numbered([1, 11, 2], hour=second), second, 5)  # 12 expires on the way
    put("fractions", api(second, "c", {"ms": 2.5, "note": 404, "message": "took long"}, severity="Warning"), second, 6)
    site.source.delete([expiring, *small])
    put("next_day", numbered([3], hour=third) + api(third, "d", {"status": 500, "ms": 4}), third, 7)
    for hour in HOURS:
        site.build(hour)


def main(name):
    tarball = Path(__file__).with_name(f"{name}.tar.gz").absolute()
    BUILT_AT.mkdir()
    os.chdir(BUILT_AT)
    site = Site(str(BUILT_AT))
    site.configure(SETTINGS)
    write_history(site)
    tables = [path.name for path in Path("lake").iterdir() if not path.name.startswith("_")]
    rows = {table: rows_of(cx.scan(site.settings, table).collect()) for table in tables}
    rows["numbers"] = rows_of(pl.read_parquet("export/**/*.parquet", hive_partitioning=False))
    Path("rows.json").write_text(json.dumps(rows, indent=1))
    Path("cx_pipeline.toml").write_text(SETTINGS)
    with tarfile.open(tarball, "w:gz") as archive:
        archive.add(".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))
    shutil.rmtree(BUILT_AT)


if __name__ == "__main__":
    main(sys.argv[1])
