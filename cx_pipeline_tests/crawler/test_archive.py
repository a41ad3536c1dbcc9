import pytest

from cx_pipeline_tests.crawler.test_formats import ACCESS
from cx_pipeline_tests.support.archives import event

WEB = "o'web\x1b"


@pytest.fixture
def archive(site):
    shop = [
        event({"status": "n/a" if n % 10 == 0 else 200, "sum": n / 2 if n % 2 else n, "carts": {f"c{n}x": 1}})
        for n in range(300)
    ]
    web = [event({"line": f'{ACCESS} "-"', "by": {f"10.0.0.{n}": 1}}, WEB) for n in range(3)]
    site.put("a", [*shop, *web, event("Mar 28 08:00:00 host sshd[1]: closed", "ssh")])
    return site


@pytest.mark.parametrize("below", ["", "/team_id=1/dt=2026-03-28"])
def test_each_application_is_described(archive, crawl, below):
    (table,) = crawl({}, at=archive.source.url + below).values()
    assert (table["classification"], table["partitions"], table["partition_keys"][-1]) == ("parquet", 1, "hr")
    shop, web, ssh = table["applications"]
    assert (shop["name"], shop["events"], shop["conflicts"]) == ("shop", 300, ["data.status"])
    assert shop["fields"]["data.status"] == {"long": 270, "string": 30}
    assert (shop["id_keyed"], web["id_keyed"]) == (["data.carts"], ["data.by"])
    logs = [(log["field"], log["classification"]) for application in (web, ssh) for log in application["log_fields"]]
    assert logs == [("data.line", "nginx"), ("raw_data", "syslog")]


def test_the_printed_settings_work_when_pasted(archive, cli, crawl):
    archive.put("broken", b"PAR1", team="2")
    shown = cli("crawl").out
    assert "\x1b" not in shown
    assert "conflict: 270 long, 30 string" in shown
    assert "broken.parquet" in shown
    archive.source.delete(["team_id=2/dt=2026-03-28/hr=08/broken.parquet"])
    archive.configure(shown[shown.index("# Settings to paste") :])
    assert archive.settings.fields.maps == ("data.by", "data.carts")
    assert archive.settings.fields.types == {"data.status": "long"}
    archive.build()
    assert archive.read("nginx_lines")["response"].to_list() == [200] * 3
    assert archive.read("syslog_lines")["matched_pattern"].to_list() == [1]

    events = crawl({}, at=archive.lake.url + "/events")["events"]
    assert (events["classification"], events["applications"]) == ("delta", [])
    assert "data__status:bigint" in events["schema"]
