"""Labels with a new key in each event."""

import json

import polars as pl

from cx_pipeline.fields.kinds import Field, field_keys, from_json, rare_cells
from cx_pipeline.flatten.envelope import EnvelopeDecoder


def test_new_keys_do_not_widen_every_row_and_keep_their_values():
    kinds = ['é"', 7, 2.0, True, [], ["a"], [1.0, 0.5]]
    labels = [{"applicationname": "shop", f"k{n}": kinds[n % 7]} for n in range(1000)]
    frame = EnvelopeDecoder("labels").decode(pl.Series(map(json.dumps, labels)))
    assert frame.width < 50
    found = [{"applicationname": name} for name in frame["applicationname"]]
    cells = [(row, key, value) for key in field_keys(frame) for row, value in enumerate(frame[key].to_list())]
    for row, key, text in rare_cells(frame).iter_rows():
        cells.append((row, key, from_json(pl.Series([text]), Field.from_key(key).kind).to_list()[0]))
    for row, key, value in cells:
        if value is not None:
            found[row][Field.from_key(key).path.removeprefix("labels.")] = value
    assert found == labels
