"""Decodes batches of archive rows into pieces: frames of alike events, with a column for each field they use."""

from collections.abc import Callable, Iterator
from functools import partial

import polars as pl

from cx_pipeline.flatten.decoding.decoder import Decoder
from cx_pipeline.flatten.decoding.repeats import distinct_values
from cx_pipeline.flatten.envelope import EnvelopeDecoder
from cx_pipeline.flatten.fields import ROW, Field

_FEWEST_ALONE = 1500  # applications with fewer rows in a batch are decoded together
_MOST_ROWS = 32_768
_MOST_DECODERS = 256
_UNPARSED_PAYLOAD = Field("data", "string").key

Job = Callable[[], list[pl.DataFrame]]


class Flattener:
    """Decoding costs rows times columns, so each application's events are decoded apart, under their own shapes."""

    def __init__(self) -> None:
        self._metadata = EnvelopeDecoder("metadata")
        self._labels = EnvelopeDecoder("labels")
        self._payloads: dict[str | None, Decoder] = {}
        self._mixed_payloads = Decoder("data")

    def jobs(self, batch: pl.DataFrame) -> Iterator[Job]:
        """Independent jobs that together decode the batch, largest first.

        The batch has the text columns `metadata`, `labels` and `data`, and `source_file` and `source_row`.
        """
        distinct, positions = distinct_values(batch["labels"].fill_null("{}"))
        labels = self._labels.decode(distinct)
        applications = (
            pl.DataFrame({"name": labels["applicationname"][positions]})
            .with_row_index(ROW)
            .group_by("name")
            .agg(ROW, rows=pl.len())
        )
        batch = batch.with_columns(labels=positions)
        alone = pl.col("rows") >= _FEWEST_ALONE
        groups = [
            (self._decoder_for(name), rows) for name, rows in zip(*applications.filter(alone).drop("rows"), strict=True)
        ]
        groups.append((self._mixed_payloads, applications.filter(~alone).sort("name")[ROW].explode().drop_nulls()))
        for decoder, rows in sorted(groups, key=lambda group: -len(group[1])):
            parts = -(-len(rows) // _MOST_ROWS)
            for part in range(parts):
                yield partial(
                    self._decode,
                    decoder,
                    batch,
                    rows[len(rows) * part // parts : len(rows) * (part + 1) // parts],
                    labels,
                )

    def _decoder_for(self, application: str | None) -> Decoder:
        if application not in self._payloads and len(self._payloads) < _MOST_DECODERS:
            self._payloads[application] = Decoder("data")
        return self._payloads.get(application, self._mixed_payloads)

    def _decode(
        self, decoder: Decoder, batch: pl.DataFrame, rows: pl.Series, labels: pl.DataFrame
    ) -> list[pl.DataFrame]:
        events = batch[rows]
        payload_bytes = events["data"].str.len_bytes().fill_null(0).cast(pl.Int64).alias("payload_bytes")
        envelope = self._metadata.decode(events["metadata"]).hstack(
            [*labels[events["labels"]], events["source_file"], events["source_row"], payload_bytes]
        )
        pieces = []
        for payloads in decoder.decode(events["data"]):
            positions = payloads.drop_in_place(ROW)
            payloads.columns = ["raw_data" if name == _UNPARSED_PAYLOAD else name for name in payloads.columns]
            piece = (envelope if len(positions) == len(envelope) else envelope[positions]).hstack(payloads)
            pieces.append(piece)
        return pieces
