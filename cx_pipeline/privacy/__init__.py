"""Takes out of decoded events what must not reach the lake.

`rules` applies `[privacy]` to a piece, with `masks` for text and `nested` for the JSON inside text. `erasures`
recognises the events that `cx-pipeline erase` has removed.
"""
