import re
from html.parser import HTMLParser
from pathlib import Path

import polars as pl
import pytest

import cx_pipeline as cx
from cx_pipeline.demo.archive import TRACE_ID, write_sample
from cx_pipeline.hours import parse_hour
from cx_pipeline.report.figures import mark_spikes
from cx_pipeline_tests.support.archives import HOUR, event


class Page(HTMLParser):
    """The tags used, and the text of each section."""

    def __init__(self, cli, *arguments):
        super().__init__()
        outcome = cli("report", *arguments)
        assert outcome.code == 0, outcome.err
        self.html = Path(outcome.out.strip()).read_text()
        self.tags, self._texts, self._section = set(), {}, ""
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag in ("section", "table"):
            self._section = dict(attributes).get("id", self._section)

    def handle_data(self, data):
        self._texts.setdefault(self._section, []).extend(data.split())

    def __getitem__(self, section):
        return " ".join(self._texts.get(section, ()))


@pytest.mark.parametrize(
    ("events", "errors", "spikes"),
    [
        (1000, [10, 12, 90, 9], [2]),
        (1000, [10, 90], [1]),
        (1000, [0, 0, 5, 4], [2]),
        (1000, [900], []),
        (100, [2, 3, 8, 2], []),
        (10**6, [10_000, 10_000, 15_000], []),
    ],
)
def test_spikes(events, errors, spikes):
    rates = pl.DataFrame({"errors": errors}).with_columns(
        applicationname=pl.lit(None, pl.String), events=events, error_rate=pl.col("errors") / events
    )
    assert mark_spikes(rates)["is_spike"].arg_true().to_list() == spikes


def test_the_demo_shows_its_spike_and_its_trace(site, cli):
    for hour in write_sample(site.source, parse_hour("2026-03-29T01")):
        cx.build_hour(site.settings, hour)
    page = Page(cli)
    assert re.findall(r"(\w+) (2026\S+)", page["spikes"]) == [
        (name, "2026-03-28T23") for name in ("payments", "checkout", "gateway")
    ]
    assert page["error-rate"].count("Spike at 2026-03-28T23") == 3
    assert "payments Error no answer from acquirer <*> after <*> ms" in page["patterns"]
    assert "data.warehouse string new kind inventory 2026-03-29T00" in page["new-fields"]
    assert "data.warehouse string new kind" in Page(cli, "--from", "2026-03-29")["new-fields"]
    assert "data.short_message" in page["field-bytes"]
    assert page["gaps"] == "Gaps None found."
    trace = re.findall(r'"applicationname":"(\w+)","data"', cli("find", TRACE_ID).out)
    assert trace == ["checkout", "inventory", "payments", "checkout", "gateway"]


def test_log_text_stays_text_and_gaps_are_listed(any_site, cli):
    text = "</svg><script>alert()</script><img src=//x>{{ x }}\u202e"
    any_site.put("a", [event({"message": text, text: 1}, text, severity="Error"), event({}, None, severity=text)])
    any_site.build()
    any_site.put("a", [event({})], hour="2026-03-28T11")
    page = Page(cli, "--from", HOUR, "--to", "2026-03-28T11", "--output", "out/page.html")
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert set(re.findall(r"https?://[^\s\"]+", page.html)) == {"http://www.w3.org/2000/svg"}
    for section in ("error-rate", "patterns", "application-bytes", "field-bytes"):
        assert text.replace("\u202e", "\\u202e") in page[section]
    assert page["gaps"].endswith("2026-03-28T09 to 2026-03-28T10 empty no events 2026-03-28T11 missing never built")


def test_an_empty_range_a_long_one_and_a_page_in_the_source(site, cli):
    for hour in ("2025-01-01T00", HOUR):
        site.put("a", [event({})], hour=hour)
        site.build(hour)
    assert "no events in this range" in Page(cli, "--last", "2h").html
    assert "events in each 65 hours" in Page(cli)["severity"]
    assert "only ever read" in cli("report", "--output", site.source.url_of("page.html")).err
