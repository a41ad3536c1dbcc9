"""Counts and copies cells, and sorts them into Arrow columns. The arrays are those of `cells.Cells`."""

import numpy as np

from cx_pipeline.flatten.kernels.blocks import copy_bytes, kernel, word
from cx_pipeline.flatten.kernels.interface import NO_COLUMN, Bytes, Ints, Records, Words

_LONGEST_INLINE = 12
_HALF = np.uint64(32)


@kernel
def count(
    documents: Ints, group_ends: Ints, starts: Ints, fields: Ints, offsets: Ints, latest: Ints, usage: Records
) -> int:
    """Fills a record of `usage` for each field that each group of rows uses, and returns their number.

    `latest` has -1 for each field, and is where the field's latest record is noted.
    """
    used = row = 0
    for group in range(len(group_ends)):
        first_of_group = used
        while row < group_ends[group]:
            for cell in range(np.uint64(starts[documents[row]]), np.uint64(starts[documents[row] + 1])):
                field = np.uint64(fields[cell])
                if latest[field] < first_of_group:
                    new = usage[used]
                    new.group, new.field, new.first_row, new.values, new.bytes = group, field, row, 0, 0
                    latest[field], used = used, used + 1
                record = usage[np.uint64(latest[field])]
                record.values += 1
                record.bytes += offsets[cell + np.uint64(1)] - offsets[cell]
            row += 1
    return used


@kernel
def take(
    documents: Ints,
    starts: Ints,
    fields: Ints,
    offsets: Ints,
    values: Bytes,
    new_numbers: Ints,
    new_starts: Ints,
    new_fields: Ints,
    new_offsets: Ints,
    new_values: Bytes,
) -> int:
    """Copies each of the documents once, and returns how many there are. `new_numbers` has -1 for every document."""
    taken = cells = new_starts[0] = new_offsets[0] = 0
    for document in documents:
        if new_numbers[document] < 0:
            first, end = starts[document], starts[document + 1]
            copy_bytes(values, offsets[first], offsets[end], new_values, new_offsets[cells])
            shift = new_offsets[cells] - offsets[first]
            for cell in range(np.uint64(first), np.uint64(end)):
                new_fields[np.uint64(cells)] = fields[cell]
                new_offsets[np.uint64(cells + 1)] = offsets[cell + np.uint64(1)] + shift
                cells += 1
            new_numbers[document], new_starts[taken + 1], taken = taken, cells, taken + 1
    return taken


@kernel
def scatter(
    documents: Ints,
    targets: Ints,
    starts: Ints,
    fields: Ints,
    offsets: Ints,
    values: Bytes,
    buffer_number: int,
    columns: Ints,
    height: int,
    views: Words,
    validity: Bytes,
    left_over: Ints,
) -> int:
    """Puts row n's cells at row `targets[n]` of their fields' `columns`, as Arrow string views into `values`.

    The columns lie one behind the other, `height` rows apart, which is a multiple of 8. A cell with NO_COLUMN goes to
    `left_over`, followed by its target. Returns the length of that list.
    """
    left = 0
    for row in range(len(documents)):
        for cell in range(np.uint64(starts[documents[row]]), np.uint64(starts[documents[row] + 1])):
            column = columns[np.uint64(fields[cell])]
            if column >= 0:
                place = np.uint64(column * height + targets[row])
                validity[place >> np.uint64(3)] |= 1 << (targets[row] & 7)
                view = _view(values, offsets[cell], offsets[cell + np.uint64(1)] - offsets[cell], buffer_number)
                views[place + place], views[place + place + np.uint64(1)] = view
            elif column == NO_COLUMN:
                left_over[left], left_over[left + 1] = cell, targets[row]
                left += 2
    return left


@kernel
def _view(values: Bytes, start: int, length: int, buffer_number: int) -> tuple[np.uint64, np.uint64]:
    """The length and four bytes, and then either the next eight or the place of the whole text."""
    head = np.uint64(length) | _first_bytes(word(values, start), length) << _HALF
    if length > _LONGEST_INLINE:
        return head, np.uint64(buffer_number) | np.uint64(start) << _HALF
    return head, _first_bytes(word(values, start + 4), max(0, length - 4))


@kernel
def _first_bytes(eight: np.uint64, count: int) -> np.uint64:
    return eight if count >= 8 else eight & ((np.uint64(1) << np.uint64(8 * count)) - np.uint64(1))
