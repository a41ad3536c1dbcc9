"""The settings refuse the names that Dagster would, and no others."""

import dagster as dg
import pytest
from dagster._core.definitions.utils import DISALLOWED_NAMES

from cx_pipeline.defs import build_definitions
from cx_pipeline.errors import SettingsError

AGGREGATE = "[[aggregates]]\nname = '%s'\n"
CLASSIFIER = "[[classifiers]]\nname = '%s'\nfield = 'data.m'\npattern = 'x'\n"
CRAWL = "[[crawls]]\nname = '%s'\nlocation = 'drop'\n"
SCHEMA = "destination = 'out'\ns3_path_dimensions = []\nparquet_schema = 'message m { optional int64 size; }'\n"
EXPORT = f"[exports.%s]\n{SCHEMA}"
ONE_OF_EACH = AGGREGATE % "a" + CLASSIFIER % "c" + EXPORT % "e" + CRAWL % "w"


def definitions(site, toml):
    site.configure(f"start = 2026-03-28\n{toml}")
    built = build_definitions(site.settings)
    dg.Definitions.validate_loadable(built)
    return built


def test_names_that_dagster_refuses(site):
    built = definitions(site, ONE_OF_EACH)
    steps = [asset for asset in built.assets if isinstance(asset, dg.AssetsDefinition)]
    checks = [name for step in steps for name in step.check_specs_by_output_name]
    sections = [
        *(kind % name for kind in (AGGREGATE, CLASSIFIER, EXPORT) for name in [*DISALLOWED_NAMES, *checks]),
        *(CRAWL % name for name in [*DISALLOWED_NAMES, *(job.name for job in built.jobs)]),
    ]
    for section in sections:
        with pytest.raises(SettingsError, match="cannot name a table"):
            site.configure(ONE_OF_EACH + section)
    with pytest.raises(SettingsError, match="or set hourly = false"):
        definitions(site, EXPORT % "output" + "batch_dir = 'batch'")


def test_names_that_only_look_taken(site):
    aggregates = "".join(AGGREGATE % name for name in ("build_hour", "crawl_w", "match", "result", "a_match_rate"))
    stream = (EXPORT % "output").replace("size", "n") + "batch_dir = 'batch'"
    definitions(site, ONE_OF_EACH + aggregates + CRAWL % "c_match_rate" + CRAWL % "hourly" + stream)
