"""The decoder against the standard library, and the cache of its machine code."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cx_pipeline.flatten.kernels import machine_code
from cx_pipeline_tests.flatten import fuzz

ROOT = Path(__file__).parents[2]
LOAD = """
import sys, time
from pathlib import Path
from cx_pipeline.flatten.kernels import compiler, machine_code
code = Path(sys.argv[1]).read_bytes()[32:]
compiler.object_file = lambda machine: time.sleep(0.5) or code
machine_code._functions()
"""


def test_generated_and_damaged_json():
    fuzz.fuzz(0, 12)


@pytest.mark.slow
def test_no_kernel_leaves_its_arrays():
    command = [sys.executable, "-m", fuzz.__name__, "100", "8"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, check=True)


@pytest.mark.parametrize(
    "texts",
    [
        [
            '{"a":' * depth + "[" * lists + "1" + "]" * lists + "}" * depth
            for depth in (1, 63, 64, 65)
            for lists in (0, 1, 63, 64)
        ],
        [f'{{"n":{"9" * digits}}}' for digits in (4300, 4301)],
        ["{" + ",".join(f'"k{n}":{n}' for n in range(40_000)) + "}", '{"k1":1}'],
        ["{" + ",".join(['"":[]'] * 50_000) + "}", '{"a":[{' + ",".join(['"":0'] * 50_000) + "}]}"],
        ["", "{}", " ", "{", "\0"],
    ],
    ids=["depth", "digits", "keys", "repeats", "short"],
)
def test_limits(texts):
    fuzz.compare(texts)


@pytest.fixture
def load():
    """Starts processes that load the kernels, and gives their notices. Compiling itself is only pretended."""
    machine_code._functions()

    def start(folder, processes=1):
        command, env = (
            [sys.executable, "-c", LOAD, machine_code.cache_path()],
            os.environ | {"CX_CACHE_DIR": str(folder)},
        )
        started = [subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) for _ in range(processes)]
        notices = "".join(process.communicate()[1] for process in started)
        assert not any(process.returncode for process in started), notices
        return notices

    return start


def test_processes_that_start_together_compile_once_and_damage_is_mended(load, tmp_path):
    assert load(tmp_path, processes=3).count("Compiling") == 1
    [cached] = tmp_path.glob("kernels-*")
    whole = cached.read_bytes()
    cached.write_bytes(whole[:-100])
    assert "This happens once" in load(tmp_path)
    assert cached.read_bytes() == whole


def test_a_cache_that_cannot_be_written_stops_nothing(load, tmp_path):
    (tmp_path / "file").touch()
    assert "set CX_CACHE_DIR" in load(tmp_path / "file" / "cache")
