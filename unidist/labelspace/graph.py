"""Connected sets of labels."""

from collections.abc import Iterable, Sequence

import rustworkx  # scipy's graph routines would add a fifth of a second to every command's start.

from unidist.labelspace import Group


def connected_sets(links: Iterable[Sequence[int]]) -> list[Group]:
    """Join the links that share a label. Labels in no link are left out; the result is sorted."""
    edges = {(link[0], label) for link in links for label in link}
    linked = {label for _, label in edges}
    graph: rustworkx.PyGraph[None, None] = rustworkx.PyGraph()
    graph.extend_from_edge_list(list(edges))
    return sorted(tuple(sorted(members)) for members in rustworkx.connected_components(graph) if members <= linked)
