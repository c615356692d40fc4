"""Numbers and documents as MJCF and URDF write them."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, indent, tostring

from volparts.vocabulary.colours import Colour


def numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.7g}" for value in values)


def rgba(colour: Colour) -> str:
    return numbers(value / 255 for value in (*colour, 255))


def xml_bytes(root: Element) -> bytes:
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True) + b"\n"
