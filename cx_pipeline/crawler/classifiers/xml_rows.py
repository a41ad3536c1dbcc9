"""XML, with an element for each row. As in Glue, an attribute is `_name`, and text beside attributes is `_value`."""

import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import ParseError, iterparse

from cx_pipeline.catalog.formats import xml_format
from cx_pipeline.catalog.shapes import Fields, Shape
from cx_pipeline.crawler.classifiers.scalars import column_type
from cx_pipeline.crawler.description import Description, OtherFormatError
from cx_pipeline.crawler.sampling import MOST_RECORDS, Excerpt, Sample

_DEEPEST = 32
_TEXT = "_value"


@dataclass(frozen=True)
class XmlClassifier:
    row_tag: str
    classification: str = "xml"

    def __call__(self, sample: Sample) -> Description:
        if not sample.starts_with("<"):
            raise OtherFormatError
        rows = list(islice(self._rows(sample.document), MOST_RECORDS))
        if not (fields := _members(rows, 1)):
            raise OtherFormatError(f"It has no <{self.row_tag}> element that holds anything.")
        note = "Athena cannot read XML. Glue's jobs can."
        return Description(xml_format(self.classification, self.row_tag), fields, [note])

    def _rows(self, excerpt: Excerpt) -> Iterator[Element]:
        wanted = self.row_tag.rpartition(":")[2].lower()
        try:
            for _, element in iterparse(io.StringIO("\n".join(excerpt.texts).lstrip())):
                if _name(element.tag) == wanted:
                    yield element
        except DefusedXmlException:
            raise OtherFormatError(
                "It declares XML entities, which are never expanded. Write their text out."
            ) from None
        except ParseError as error:
            if excerpt.is_whole:
                raise OtherFormatError(f"It is not well-formed XML: {error}.") from None


def _members(elements: list[Element], depth: int) -> Fields:
    """Describes all elements of one name together, because a child that repeats in any of them is an array in all."""
    texts: dict[str, list[str]] = defaultdict(list)
    children: dict[str, list[Element]] = defaultdict(list)
    repeated = set()
    for element in elements:
        for name, value in element.attrib.items():
            texts[f"_{_name(name)}"].append(value.strip())
        if text := (element.text or "").strip():
            texts[_TEXT].append(text)
        seen = set()
        for child in element:
            name = _name(child.tag)
            children[name].append(child)
            if name in seen:
                repeated.add(name)
            seen.add(name)
    fields: Fields = {name: column_type(values) for name, values in texts.items()}
    for name, alike in children.items():
        shape = _shape(alike, depth + 1)
        fields[name] = [shape] if name in repeated else shape
    return fields


def _shape(elements: list[Element], depth: int) -> Shape:
    if depth > _DEEPEST:
        return "string"
    members = _members(elements, depth)
    return members.get(_TEXT) if members.keys() <= {_TEXT} else members


def _name(tag: str) -> str:
    return tag.rpartition("}")[2].lower()
