from pathlib import Path

from cx_pipeline_tests.support.archives import numbered

NOTICE = "The table mine is no longer in the settings"


def test_a_removed_table_does_not_answer_as_if_current(site, cli, caplog):
    site.configure("[[aggregates]]\nname = 'mine'")
    site.put("a", numbered([1]))
    site.build()
    assert NOTICE not in cli("sql", "FROM mine").err

    site.configure()
    assert cli("sql", "FROM mine, events").err.count("no longer") == 1
    assert NOTICE not in cli("sql", "SELECT 1 AS mine FROM events").err
    assert (site.read("mine").height, NOTICE in caplog.text) == (1, True)

    Path("cx_pipeline.toml").unlink()
    unknowable = cli("sql", "FROM mine", "--lake", site.lake.url)
    assert (unknowable.code, unknowable.err) == (0, "")
