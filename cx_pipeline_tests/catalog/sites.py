"""A small archive on S3, with an export, for the catalog's tests."""

from cx_pipeline_tests.support.archives import Site, event

NEXT_HOUR = "2026-03-28T09"
EXPORT = """
[exports.orders]
destination = "s3://{bucket}/exports/orders"
message_matcher = "Type == 'shop'"
json_objects = ["Payload"]
parquet_schema = '''
message order {{
  required int64 n;
  optional binary country (UTF8);
  optional int32 small (UINT_8);
  optional group my_obj {{ optional binary my_message_field (UTF8); optional int32 date; }}
}}'''
s3_path_dimensions = [{{ name = "country", source = ["country"] }}]
"""


def order(n, country="fr", **metadata):
    return event({"n": n, "country": country, "small": 200, "my_obj": {"my_message_field": f"m{n}"}}, **metadata)


def shop_site(bucket, database):
    site = Site(f"s3://{bucket}")
    site.configure(f"start = 2026-03-01\n[catalog]\nglue_database = '{database}'\n{EXPORT.format(bucket=bucket)}")
    site.put("a", [order(1), order(2, "de", severity="Error")])
    site.put("b", [order(3)], team="2")
    site.put("c", [order(4, "it", hour=NEXT_HOUR)], hour=NEXT_HOUR)
    return site
