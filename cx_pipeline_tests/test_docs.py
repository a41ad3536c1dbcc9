"""The docs' commands, programs and settings, run on the demo."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cx_pipeline as cx
from cx_pipeline.builds.tables import derivations
from cx_pipeline.settings.model import Settings

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
BIN = Path(sys.executable).parent


def blocks(language, pages=PAGES):
    fenced = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [(page.name, block) for page in pages for block in fenced.findall(page.read_text(encoding="utf-8"))]


@pytest.mark.parametrize(("page", "text"), blocks("toml"), ids=lambda value: value[:20])
def test_settings_examples_load(page, text):
    Path("cx_pipeline.toml").write_text(text, encoding="utf-8")
    assert "severity_by_application" in [table.name for table in derivations(cx.load_settings())]


def test_every_top_level_setting_is_documented():
    page = (PROJECT / "docs/settings.md").read_text(encoding="utf-8")
    assert [key for key in Settings.__struct_fields__ if not re.search(rf"[`\[]{key}[`\].]", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_demo_and_the_examples_that_run_on_it(cli):
    demo = cli("demo")
    assert demo.code == 0
    assert demo.out.split()[:7] == ["applicationname", "Debug", "Verbose", "Info", "Warning", "Error", "Critical"]
    total = sum(int(word) for word in demo.out.split() if word.isdigit())
    assert total == cx.scan(cx.load_settings(), "events").collect().height > 20_000

    scripts = [block for _, block in blocks("sh") if block.startswith("cx-pipeline")]
    assert len(scripts) > 5
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    for script in scripts:
        done = subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stderr}"
    for _, program in blocks("python", [page for page in PAGES if page.name != "deployment.md"]):
        exec(program, {})
