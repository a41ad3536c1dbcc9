"""JSON text to frames with one column for each field, exactly.

`shapes` learns what most documents look like, and `vectorised` decodes those with Arrow, which raises an error on
anything else. `guard` picks the documents that will fit, `repeats` spares what they share, and `rows` takes the rest.
"""
