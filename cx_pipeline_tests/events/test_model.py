"""Random histories of an hour, with every table compared with a plain model. MODEL_STEPS makes them longer."""

import os
import random
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

from cx_pipeline.run_context import RunContext
from cx_pipeline.storage.local import LocalStore
from cx_pipeline_tests.support.archives import HOUR, event

STEPS = int(os.environ.get("MODEL_STEPS", "30"))
AGGREGATE = '[[aggregates]]\nname = "by_app"\ngroup_by = ["applicationname"]\nmeasures = {total = "sum(data.n)"}\n'
FIELDS = ["", "max_columns = 1", 'maps = ["data.extra"]', 'types = {"data.extra.k" = "string"}']


class Killed(BaseException):
    pass


def application(n):
    return f"app{n % 3}"


class History:
    """An event is a number. `listed` is what each source file holds, and `held` what the lake has of each file."""

    def __init__(self, site, rng, has_logid):
        self.site, self.rng, self.has_logid = site, rng, has_logid
        self.listed, self.held, self.leaving = {}, {}, []
        self.clock, self.numbers = count(1_700_000_000), count()
        self.rewrite()

    def write(self, numbers, name=None):
        rows = [
            event(
                {"n": n, "extra": {"k": [0, 0.5, "-"][n % 7 % 3]}, "message": "it broke"},
                application(n),
                logid=f"id-{n}" if self.has_logid else [None, ""][n % 2],
                severity="Error" if n % 2 else "Info",
            )
            for n in numbers
        ]
        key = self.site.put(name or next(self.clock), rows)
        os.utime(self.site.source.url_of(key), (next(self.clock),) * 2)
        self.listed[key] = numbers

    def remove(self, key):
        self.site.source.delete([key])
        del self.listed[key]

    def pick(self, most):
        staying = sorted(self.listed.keys() - set(self.leaving))
        return self.rng.sample(staying, min(most, len(staying)))

    def add(self, name=None):
        self.write(self.rng.choices([next(self.numbers) for _ in range(3)], k=4), name)  # shippers repeat events

    def finish_merges(self):
        while self.leaving:
            self.remove(self.leaving.pop())

    def overwrite(self):
        self.finish_merges()
        for key in self.pick(1):
            self.add(key.rpartition("/")[2].removesuffix(".parquet"))

    def merge(self):
        if keys := self.pick(2):
            self.write([n for key in keys for n in self.listed[key]])
            self.leaving += keys

    def remove_a_merged_file(self):
        if self.leaving:
            self.remove(self.leaving.pop(self.rng.randrange(len(self.leaving))))

    def rename(self):
        for key in self.pick(1):
            renamed = f"{key.rpartition('/')[0]}/{next(self.clock)}.parquet"
            Path(self.site.source.url_of(key)).rename(self.site.source.url_of(renamed))
            self.listed[renamed] = self.listed.pop(key)

    def expire(self):
        self.finish_merges()
        for key in self.pick(1) if len(self.listed) > 1 else ():
            self.remove(key)

    def outside_delete(self):
        if doomed := [n for numbers in self.held.values() for n in numbers]:
            app = application(self.rng.choice(doomed))
            DeltaTable(self.site.lake.url_of("events")).delete(f"applicationname = '{app}'")
            self.held = {key: [n for n in numbers if application(n) != app] for key, numbers in self.held.items()}

    def rewrite(self):
        self.site.configure(f'{AGGREGATE}[fields]\npromote = ["data.n"]\n{self.rng.choice(FIELDS)}')

    def force(self):
        self.build(force=True)

    def kill(self):
        """From some write on, storage takes no more changes, not even a clean-up's."""
        left, before = self.rng.randrange(12), self.version()

        def dying(original):
            def change(*arguments):
                nonlocal left
                if (left := left - 1) < 0:
                    raise Killed
                return original(*arguments)

            return change

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            for name in "write", "write_new", "create", "move_in", "delete":
                patch.setattr(LocalStore, name, dying(getattr(LocalStore, name)))
            self.site.build()
        if self.version() != before:
            self.take_in()

    def version(self):
        snapshot = RunContext(self.site.settings).events.open()
        return snapshot.version(HOUR) if snapshot else 0

    def take_in(self):
        """Listed files count as they are. Of the others, each event counts once, unless a listed file has it."""
        seen = {n for numbers in self.listed.values() for n in numbers}
        retained = {}
        for key in sorted(self.held.keys() - self.listed.keys(), reverse=True):
            retained[key] = [n for n in self.held[key] if n not in seen]
            seen.update(retained[key])
        self.held = retained | self.listed

    def build(self, force=False):
        results = self.site.build(force=force)
        self.take_in()
        expected = sorted(n for numbers in self.held.values() for n in numbers)
        assert (self.site.numbers(), results["events"].rows) == (expected, len(expected))
        by_app = Counter(map(application, expected))
        for table in "severity_by_application", "volume_by_subsystem":
            assert self.sums(table, "applicationname", "events") == by_app
        assert self.sums("by_app", "applicationname", "total") == {
            app: sum(n for n in expected if application(n) == app) for app in by_app
        }
        assert self.site.read("daily_summary")["events"].sum() == len(expected)
        assert self.site.read("error_patterns")["events"].sum() == sum(n % 2 for n in expected)
        assert self.sums("field_usage", "path", "events").get("data.n", 0) == len(expected)

    def sums(self, table, group, column):
        return dict(self.site.read(table).group_by(group).agg(pl.sum(column)).iter_rows())


@pytest.mark.parametrize("has_logid", [True, False])
def test_every_table_follows_the_model(site, has_logid):
    history = History(site, random.Random(has_logid), has_logid)
    steps = ["add", "overwrite", "merge", "merge", "remove_a_merged_file", "remove_a_merged_file", "rename", "expire"]
    history.add()
    for _ in range(STEPS):
        getattr(history, history.rng.choice([*steps, "add", "outside_delete", "force", "rewrite", "kill"]))()
        if history.rng.random() < 0.3:
            history.build()
    history.finish_merges()
    history.build()
