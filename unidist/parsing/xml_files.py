"""XML files, without entities, and within a limit on nesting."""

import codecs
import io
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from unidist.errors import InputError
from unidist.parsing.text import DEEPEST_NESTING
from unidist.storage.location import Location


def read_xml(source: Location) -> Element:
    """Return the root. Namespaces are dropped."""
    data, depth = source.read().removeprefix(codecs.BOM_UTF8).lstrip(), 0
    try:
        for event, element in ElementTree.iterparse(io.BytesIO(data), ("start", "end")):
            depth += 1 if event == "start" else -1
            if depth > DEEPEST_NESTING:
                raise InputError(f"{source}: this is not valid XML: it is nested over {DEEPEST_NESTING} deep.")
            element.tag = element.tag.rpartition("}")[2]
    except DefusedXmlException as error:
        raise InputError(f"{source}: this is not valid XML: it declares entities, which are not allowed.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{source}: this is not valid XML: {error}.") from error
    return element
