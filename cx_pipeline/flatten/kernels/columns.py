"""Counts and copies cells, and sorts them into Arrow columns. The arrays are those of `cells.Cells`."""

import numpy as np

from cx_pipeline.flatten.kernels.blocks import copy_bytes, first_bytes, kernel, word
from cx_pipeline.flatten.kernels.interface import NO_COLUMN, Bytes, Ints, Records, Words

_LONGEST_INLINE = 12
_ONE, _HALF = np.uint64(1), np.uint64(32)


@kernel
def count(
    documents: Ints,
    starts: Ints,
    cells: Ints,
    fields: Ints,
    offsets: Ints,
    _: Bytes,
    group_ends: Ints,
    latest: Ints,
    usage: Records,
) -> int:
    """Fills a record of `usage` for each field that each group of rows uses, and returns their number.

    `latest` has -1 for each field, and is where the field's latest record is noted.
    """
    used = row = 0
    for group in range(len(group_ends)):
        first_of_group = used
        while row < group_ends[group]:
            for cell in range(np.uint64(starts[documents[row]]), np.uint64(starts[documents[row] + 1])):
                value = np.uint64(cells[cell])
                field = np.uint64(fields[value])
                if latest[field] < first_of_group:
                    new = usage[used]
                    new.group, new.field, new.first_row, new.values, new.bytes = group, field, row, 0, 0
                    latest[field], used = used, used + 1
                record = usage[np.uint64(latest[field])]
                record.values += 1
                record.bytes += offsets[value + _ONE] - offsets[value]
            row += 1
    return used


@kernel
def take(
    documents: Ints,
    starts: Ints,
    cells: Ints,
    fields: Ints,
    offsets: Ints,
    texts: Bytes,
    new_values: Ints,
    new_starts: Ints,
    new_cells: Ints,
    new_fields: Ints,
    new_offsets: Ints,
    new_texts: Bytes,
) -> int:
    """Copies the documents' cells, and each value that they use once. `new_values` has -1 for every value."""
    taken = end = new_starts[0] = new_offsets[0] = 0
    for row in range(len(documents)):
        for cell in range(np.uint64(starts[documents[row]]), np.uint64(starts[documents[row] + 1])):
            value = np.uint64(cells[cell])
            if new_values[value] < 0:
                to = copy_bytes(texts, offsets[value], offsets[value + _ONE], new_texts, new_offsets[taken])
                new_values[value], new_fields[taken], new_offsets[taken + 1], taken = (
                    taken,
                    fields[value],
                    to,
                    taken + 1,
                )
            new_cells[np.uint64(end)], end = new_values[value], end + 1
        new_starts[row + 1] = end
    return taken


@kernel
def scatter(
    documents: Ints,
    starts: Ints,
    cells: Ints,
    fields: Ints,
    offsets: Ints,
    texts: Bytes,
    targets: Ints,
    buffer_number: int,
    columns: Ints,
    height: int,
    views: Words,
    validity: Bytes,
    left_over: Ints,
) -> int:
    """Puts row n's cells at row `targets[n]` of their fields' `columns`, as Arrow string views into `texts`.

    The columns lie one behind the other, `height` rows apart, which is a multiple of 8. A value with NO_COLUMN goes to
    `left_over`, followed by its target. Returns the length of that list.
    """
    left = 0
    for row in range(len(documents)):
        for cell in range(np.uint64(starts[documents[row]]), np.uint64(starts[documents[row] + 1])):
            value = np.uint64(cells[cell])
            column = columns[np.uint64(fields[value])]
            if column >= 0:
                place = np.uint64(column * height + targets[row])
                validity[place >> np.uint64(3)] |= 1 << (targets[row] & 7)
                view = _view(texts, offsets[value], offsets[value + _ONE] - offsets[value], buffer_number)
                views[place + place], views[place + place + _ONE] = view
            elif column == NO_COLUMN:
                left_over[left], left_over[left + 1] = value, targets[row]
                left += 2
    return left


@kernel
def _view(texts: Bytes, start: int, length: int, buffer_number: int) -> tuple[np.uint64, np.uint64]:
    """The length and four bytes, and then either the next eight or the place of the whole text."""
    head = np.uint64(length) | first_bytes(word(texts, start), length) << _HALF
    place = np.uint64(buffer_number) | np.uint64(start) << _HALF
    inline = first_bytes(word(texts, start + 4), max(0, length - 4))
    return head, place if length > _LONGEST_INLINE else inline
