"""JSON text to frames with one column for each field, exactly.

Polars decodes quickly but changes or drops what does not fit its schema, without an error. So `shapes` learns what
most documents look like, `guard` proves which ones conform, and only those go to Polars. `rows` takes the rest.
"""
