"""Decodes batches of archive rows into pieces: frames of alike events, with a column for each field they use."""

from collections.abc import Hashable, Iterator

import polars as pl

from cx_pipeline.fields.kinds import ROW, Field
from cx_pipeline.flatten.decoding.decoder import Decoder
from cx_pipeline.flatten.decoding.repeats import distinct_values
from cx_pipeline.flatten.envelope import EnvelopeDecoder
from cx_pipeline.flatten.packed import Packed

_FEWEST_ALONE = 800  # applications with fewer rows in a batch are decoded together
_UNPARSED_PAYLOAD = Field("data", "string").key


class Flattener:
    """Thread-safe. It learns from each batch, so use one for all of a build."""

    def __init__(self) -> None:
        self._metadata = EnvelopeDecoder("metadata")
        self._labels = EnvelopeDecoder("labels")
        self._payloads = Decoder("data")

    def pieces(self, batch: pl.DataFrame) -> Iterator[Packed]:
        """The batch has the text columns `metadata`, `labels` and `data`, and `source_file` and `source_row`.

        It is emptied on the way, to free the text early.
        """
        distinct, positions = distinct_values(batch.drop_in_place("labels").fill_null("{}"))
        labels = self._labels.decode(distinct)
        payload_bytes = batch["data"].str.len_bytes().fill_null(0).cast(pl.Int64).alias("payload_bytes")
        envelopes = self._metadata.decode(batch.drop_in_place("metadata")).hstack(
            [batch["source_file"], batch["source_row"], payload_bytes, positions.alias("labels")]
        )
        for payloads in self._payloads.decode(
            batch.drop_in_place("data"), _by_application(labels["applicationname"][positions])
        ):
            own = envelopes[payloads.own.drop_in_place(ROW)].hstack(payloads.own)
            own.columns = ["raw_data" if name == _UNPARSED_PAYLOAD else name for name in own.columns]
            yield Packed(own, {"labels": labels, **payloads.shared}).unpacked_if_large()


def _by_application(names: pl.Series) -> dict[Hashable, pl.Series]:
    """Decoding costs rows times columns, so each application's rows are decoded apart, under its own shapes."""
    applications = names.to_frame("name").with_row_index(ROW).group_by("name").agg(ROW, rows=pl.len()).sort("name")
    alone = applications["rows"] >= _FEWEST_ALONE
    groups: dict[Hashable, pl.Series] = {
        (name,): rows for name, rows in zip(*applications.filter(alone)[:, :2], strict=True)
    }
    if not alone.all():
        groups[None] = applications[ROW].filter(~alone).explode()
    return groups
