"""Runs every benchmark, or those named, one after the other."""

import subprocess
import sys

BENCHMARKS = (
    "flatten",
    "payloads",
    "memory",
    "late_file",
    "large_hour",
    "interfaces",
    "sensors",
    "commands",
    "queries",
    "grok",
    "partition",
)

for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
