"""XML files, without entities, and within a limit on nesting."""

import codecs
import io
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from unidist.errors import SourceError
from unidist.parsing.text import DEEPEST_NESTING, decode_text, encoding_of
from unidist.storage.location import Location


def read_xml(source: Location) -> Element:
    """Return the root element, with all namespaces dropped."""
    data = source.read().removeprefix(codecs.BOM_UTF8)
    is_wide = encoding_of(data) != "utf-8"  # Any other file may declare its encoding, which the parser follows.
    file = io.StringIO(decode_text(data, source).lstrip()) if is_wide else io.BytesIO(data.lstrip())
    depth = 0
    try:
        for event, element in ElementTree.iterparse(file, ("start", "end")):
            depth += 1 if event == "start" else -1
            if depth > DEEPEST_NESTING:
                raise SourceError(source, f"this is not valid XML: it is nested over {DEEPEST_NESTING} deep.")
            element.tag = element.tag.rpartition("}")[2]
    except DefusedXmlException as error:
        raise SourceError(source, "this is not valid XML: it declares entities, which are not allowed.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise SourceError(source, f"this is not valid XML: {error}.") from error
    return element
