import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import cx_pipeline as cx
from cx_pipeline.demo.archive import TRACE_ID, write_sample
from cx_pipeline.hours import parse_hour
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
        if tag == "section" or ("id", "behind") in attributes:
            self._section = dict(attributes).get("id") or dict(attributes).get("class")

    def handle_data(self, data):
        self._texts.setdefault(self._section, []).extend(data.split())

    def __getitem__(self, section):
        return " ".join(self._texts.get(section, ()))


def test_the_demo_shows_its_spike_and_its_trace(site, cli):
    for hour in write_sample(site.source, parse_hour("2026-03-29T01")):
        cx.build_hour(site.settings, hour)
    page = Page(cli)
    assert re.findall(r"(\w+) team 23333 · (2026\S+)", page["spikes"]) == [
        (name, "2026-03-28T23") for name in ("payments", "checkout", "gateway")
    ]
    assert page["errors"].count("Spike, 2026-03-28T23") == 3
    assert "no answer from acquirer <*> after <*>" in page["patterns"]
    assert page["patterns"].index("Error in scheduler") < page["patterns"].index("Warning in search")
    assert re.search(
        r"data.warehouse string new kind [\d,]+ values since 2026-03-29T00 ?, in inventory", page["new-fields"]
    )
    assert "data.warehouse string new kind" in Page(cli, "--from", "2026-03-29")["new-fields"]
    assert page["field-bytes"].count("(unparsed payloads)") == 1

    alone = Page(cli, "--from", "2026-03-28T23", "--to", "2026-03-28T23")["spikes"]
    errors, message, command = re.search(r"(\d+) errors .*?%\), .*?\) (.*?) cx-pipeline (.*?--to \S+)", alone).groups()
    assert message.startswith("no answer from acquirer")
    assert len(cli(*shlex.split(command)).out.splitlines()) == int(errors)
    assert "data.short_message" in page["field-bytes"]
    assert not page["gaps"]
    trace = re.findall(r'"applicationname":"(\w+)","data"', cli("find", TRACE_ID).out)
    assert trace == ["checkout", "inventory", "payments", "checkout", "gateway"]


def test_log_text_stays_text_and_gaps_are_listed(any_site, cli):
    text = "</svg><script>alert()</script><img src=//x>{{ x }}\u202e"
    any_site.put("a", [event({"message": text, text: 1}, text, severity="Error"), event({}, None, severity=text)])
    any_site.build()
    any_site.put("a", [event({})], hour="2026-03-28T11")
    page = Page(cli, "--from", HOUR, "--to", "2026-03-28T11", "--output", "out/page.html")
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not re.findall("https?://", page.html)
    for section in ("errors", "patterns", "application-bytes", "field-bytes"):
        assert text.replace("\u202e", "\\u202e") in page[section]
    assert page["gaps"].endswith("2026-03-28T09 to 2026-03-28T10 empty: no events 2026-03-28T11 missing: never built")
    assert "(no name)" in page["application-bytes"]


def test_an_empty_range_a_long_one_and_a_page_in_the_source(site, cli):
    for hour in ("2025-01-01T00", HOUR):
        site.put("a", [event({})], hour=hour)
        site.build(hour)
    assert "no events in this range" in Page(cli, "--last", "2h").html
    assert "events in each 65 hours" in Page(cli)["severity"]
    assert "only ever read" in cli("report", "--output", site.source.url_of("page.html")).err


def test_gaps_are_marked_for_the_team_that_has_them(site, cli):
    for team, hour in ("1", "08"), ("2", "08"), ("1", "09"), ("1", "10"), ("2", "10"):
        site.put("a", [event({}, "")], team=team, hour=f"2026-03-28T{hour}")
        site.build(f"2026-03-28T{hour}")
    site.put("late", [event({})], team="2", hour="2026-03-28T10")
    asked = "--from", HOUR, "--to", "2026-03-28T11"
    first, second = (Page(cli, *asked, "--team", team) for team in "12")
    assert not first["behind"]
    assert re.findall(r"T(\d\d) (has no events|is \w+)", first["severity"]) == [("11", "has no events")]
    assert re.findall(r"T(\d\d) (?:has no events|is stale)", second["severity"]) == ["09", "10", "11"]
    assert (
        "cx-pipeline run --from 2026-03-28T10 --to 2026-03-28T10 Team 2 has no files in 2026-03-28T09,"
        in second["behind"]
    )
    assert Page(cli, *asked)["application-bytes"].count("(empty name)") == 2


def test_hours_before_the_start_are_marked_too(site, cli):
    site.configure("start = 2026-03-28")
    site.put("a", [event({})])
    site.build()
    assert "2026-03-27T20 to 2026-03-28T07 empty" in Page(cli, "--from", "2026-03-27T20", "--to", HOUR)["gaps"]
