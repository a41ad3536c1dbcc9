"""What unpacking and a child table cost, beside `events` over the same values sent plainly."""

import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import variations
from benchmarks.archives import write_archive
from benchmarks.contenders import HOUR
from benchmarks.timing import Measurement, measure, print_table

_RUNS, _RECORDS = 5, 20
_EVENTS = f"import sys, cx_pipeline as cx; cx.flatten_hour(cx.load_settings(sys.argv[1]), {HOUR!r})"
_CHILD = f"""
import sys, cx_pipeline as cx
with cx.collector_paused():  # as the public names are imported
    from cx_pipeline.derived.child_tables import child_table
    from cx_pipeline.hours import parse_hour
    from cx_pipeline.pipeline.build import build_periods
    from cx_pipeline.run_context import RunContext
settings = cx.load_settings(sys.argv[1])
table = child_table(settings.child_tables[0], settings)
for _, outcomes in build_periods(RunContext(settings), [table], [parse_hour({HOUR!r})], False):
    assert all(outcome.rows for outcome in outcomes.values())
"""


def main() -> None:
    results: dict[str, list[Measurement]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder, settings = Path(name), Path(name, "cx_pipeline.toml")
        plain = write_archive(folder / "plain", "k8s", seed=int(sys.argv[1]) if sys.argv[1:] else 1)
        cases = [
            (plain, "", {"`events`, as generated": _EVENTS}),
            (
                variations.stringified(plain, folder / "strings"),
                "[fields.parse]\n'data.log' = 'json'",
                {"`events`, with the application's JSON in a string": _EVENTS},
            ),
            (
                variations.in_arrays(plain, folder / "arrays", _RECORDS),
                "[[child_tables]]\nname = 'records'\neach = 'data.Records'",
                {f"`events`, with {_RECORDS} payloads in each array": _EVENTS, "Their child table": _CHILD},
            ),
        ]
        for source, sections, programs in cases * _RUNS:
            settings.write_text(f"source = '{source}'\nlake = 'lake'\n{sections}")
            for label, program in programs.items():
                results[label].append(measure([sys.executable, "-c", program, settings]))
            shutil.rmtree(folder / "lake")
    medians = {label: [*map(statistics.median, zip(*runs, strict=True))] for label, runs in results.items()}
    base = next(iter(medians.values()))[0]
    print_table(
        [f"`k8s`, median of {_RUNS}", "Seconds", "Times the first", "Peak MB"],
        ([label, f"{time:.2f}", f"{time / base:.2f}", f"{peak:.0f}"] for label, (time, peak) in medians.items()),
    )


if __name__ == "__main__":
    main()
