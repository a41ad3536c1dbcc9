"""Flattening one hour beside the tools that a user would pick instead, and under other arrangements of its events."""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import variations
from benchmarks.archives import EVENTS, PROFILES, write_archive
from benchmarks.chart import draw_chart
from benchmarks.contenders import CONTENDERS
from benchmarks.timing import FailedError, measure, print_table

OURS = "cx_pipeline"
_UNRANKED = (OURS, "duckdb_sampled")
_NOT_WORTH_REPEATING = 1.5  # times the fastest ranked peer


class Figures(NamedTuple):
    seconds: float
    peak_mb: float
    written_mb: float


def race(archive: Path, names: Sequence[str], runs: int) -> dict[str, Figures]:
    """Medians. The contenders take turns; one that fails is left out."""
    results: dict[str, list[Figures]] = defaultdict(list)
    for _ in range(runs):
        for name in names:
            with tempfile.TemporaryDirectory() as out:
                try:
                    measured = measure([sys.executable, "-m", "benchmarks.contenders", name, archive, out])
                except FailedError:
                    if name == OURS:
                        raise
                    continue
                written = sum(file.stat().st_size for file in Path(out).rglob("*.parquet"))
                results[name].append(Figures(*measured, written / 1e6))
        best = min((results[name][0].seconds for name in results if name not in _UNRANKED), default=float("inf"))
        names = [name for name in results if results[name][0].seconds <= _NOT_WORTH_REPEATING * best]
    return {name: Figures(*map(statistics.median, zip(*figures, strict=True))) for name, figures in results.items()}


def against_peers(archives: dict[str, Path], names: list[str], runs: int, chart: Path | None) -> None:
    races = {}

    def rows() -> Iterator[list[str]]:
        for label, archive in archives.items():
            races[label] = figures = race(archive, names, runs)
            best = min((figures[name].seconds for name in figures if name not in _UNRANKED), default=None)
            cells = [
                f"{figures[n].seconds:.2f} ({figures[n].peak_mb / 1024:.1f})" if n in figures else "fails"
                for n in names
            ]
            size = f"{figures[OURS].written_mb / figures['duckdb'].written_mb:.2f}" if "duckdb" in figures else ""
            yield [label, *cells, f"{best / figures[OURS].seconds:.1f}" if best else "", size]

    print_table(["Seconds (peak GB)", *names, "Times the fastest ranked peer", "Bytes over DuckDB's"], rows())
    if chart:
        ranked = {
            label: {n: f.seconds for n, f in figures.items() if n != "duckdb_sampled"}
            for label, figures in races.items()
        }
        draw_chart(ranked, OURS, chart)


def against_itself(base: Path, scratch: Path, runs: int) -> None:
    arrangements: dict[str, Callable[[Path], Path]] = {
        "As generated": lambda out: base,
        "Ten times the events, in ten times the files": lambda out: variations.copied(base, out, 10),
        "Ten times the events, in one row group": lambda out: variations.in_one_row_group(base, out, 10),
        "In 2,000 files": lambda out: variations.in_small_files(base, out, 2000),
        "Under one application": lambda out: variations.under_applications(base, out, 1),
        "Under 2,000 applications": lambda out: variations.under_applications(base, out, 2000),
    }

    def rows() -> Iterator[list[str]]:
        first = None
        for label, arrange in arrangements.items():
            figures = race(arrange(scratch), [OURS], runs)[OURS]
            shutil.rmtree(scratch, ignore_errors=True)
            first = first or figures
            ratios = f"{figures.seconds / first.seconds:.1f}", f"{figures.peak_mb / first.peak_mb:.2f}"
            yield [label, f"{figures.seconds:.2f}", f"{figures.peak_mb:.0f}", *ratios]

    print_table([f"`{base.name}`", "Seconds", "Peak MB", "Time ratio", "Memory ratio"], rows())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=EVENTS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peers", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS))
    parser.add_argument("--real", type=Path, help="a folder of JSON Lines files, to draw payloads from")
    parser.add_argument("--chart", type=Path, help="where to write an SVG chart")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archives = {
            profile: write_archive(folder / profile, profile, options.rows, seed=options.seed) for profile in PROFILES
        }
        k8s = archives["k8s"]
        archives["k8s, spaces"] = variations.respelled(k8s, folder / "spaces", shuffle=False)
        archives["k8s, shuffled keys"] = variations.respelled(k8s, folder / "shuffled", shuffle=True)
        if options.real:
            archives = {"real logs": variations.with_payloads(k8s, folder / "real", options.real)} | archives
        against_peers(archives, list(dict.fromkeys([OURS, *options.peers])), options.runs, options.chart)
        against_itself(k8s, folder / "arranged", options.runs)


if __name__ == "__main__":
    main()
