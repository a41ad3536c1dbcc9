"""Frames in, frames out: archive rows become `events` rows, and `events` rows give their values back.

Going in, `pieces` decodes a batch into frames whose columns are fields, `field_counts` counts those fields, `allotment`
gives the deserving ones columns, and `conform` lays each piece out as the table holds it. Coming out, `resolver`
finds a field wherever it was put.
"""
