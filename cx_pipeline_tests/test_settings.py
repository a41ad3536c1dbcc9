from datetime import timedelta
from pathlib import Path

import pytest

from cx_pipeline import CxError, load_settings


def test_with_nothing_set_both_point_at_the_demo(tmp_path):
    settings = load_settings()
    assert (settings.source, settings.lake) == (f"{tmp_path}/.cx_demo/archive", f"{tmp_path}/.cx_demo/lake")


def test_arguments_beat_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/my.toml").write_text('source = "a"\nlake = "s3://bucket/lake/"\ncatch_up = "all"')
    monkeypatch.setenv("CX_CONFIG", "etc/my.toml")
    settings = load_settings()
    assert (settings.source, settings.lake) == (f"{tmp_path}/etc/a", "s3://bucket/lake")
    assert settings.catch_up > timedelta(days=20_000)
    monkeypatch.setenv("CX_SOURCE", "b")
    assert load_settings().source == f"{tmp_path}/b"
    assert load_settings(source=Path("c")).source == f"{tmp_path}/c"


def test_a_file_saved_on_windows_reads_the_same():
    Path("cx_pipeline.toml").write_bytes(b'\xef\xbb\xbfsource = "s3://a"\r\n\r\nlate_window = "2d"\r\n')
    assert load_settings().late_window == timedelta(days=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('sorce = "a"', "Unknown key 'sorce'. Did you mean 'source'"),
        ("[fields]\nmap = []", "Unknown key 'map' in fields. Did you mean 'maps'"),
        ('[[classifiers]]\nnam = "a"', r"in classifiers\[0\]. Did you mean 'name'"),
        ('[fields]\nlake = "a"', "move it above the first"),
        ("source = a", "not valid TOML.*line 1"),
        ("late_window = 26", 'late_window: Expected a duration such as "48h"'),
        ('late_window = "soon"', "late_window: 'soon' is not a duration"),
        ('max_silence = "0s"', "max_silence cannot be zero"),
        ('on_source_loss = "keep"', "Choose from 'mirror', 'retain'"),
        ('[fields]\npromote = ["user.id"]', "'user.id' is not a field path"),
        ('[fields.types]\n"data.n" = "int"', "Choose from .*'long'"),
        ('source = "gs://bucket"', "gs:// address is not a location"),
        (
            '[exports.e]\ndestination = "cx_lake/events"\nparquet_schema = "x"\n'
            's3_path_dimensions = [{name="t", source="Type"}]',
            "overlaps the lake's table events",
        ),
        ('source = "a"\nlake = "a/lake"', "The lake .* overlaps the source"),
        ('source = "s3://b/lake/in"\nlake = "s3://b/lake"', "The lake .* overlaps the source"),
        ('[[classifiers]]\nname = "events"\nfield = "raw_data"\npattern = "x"', "two tables are named 'events'"),
    ],
)
def test_a_broken_file_is_explained(text, message):
    Path("cx_pipeline.toml").write_text(text)
    with pytest.raises(CxError, match=message):
        load_settings()


def test_a_link_into_the_source_is_an_overlap(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "link").symlink_to("source")
    with pytest.raises(CxError, match="overlaps"):
        load_settings(source="source", lake="link/lake")


def test_a_password_in_a_location_is_not_repeated():
    with pytest.raises(CxError) as refusal:
        load_settings(source="s3://key:hunter2@bucket/logs")
    assert "hunter2" not in str(refusal.value)


def test_a_named_file_must_exist():
    with pytest.raises(CxError, match=r"Cannot read the settings file nowhere\.toml"):
        load_settings("nowhere.toml")
