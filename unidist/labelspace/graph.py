"""Connected sets of labels."""

from collections.abc import Iterable, Sequence

import rustworkx  # scipy's graph routines would add a fifth of a second to every command's start.

from unidist.labelspace import Group


def connected_sets(links: Iterable[Sequence[int]]) -> list[Group]:
    """Join the links that share a label. Labels in no link are left out; the result is sorted."""
    edges = {(link[0], label) for link in links for label in link}
    # The graph has a node for every number up to the largest, so the labels are numbered from 0.
    labels = sorted({label for _, label in edges})
    node = {label: index for index, label in enumerate(labels)}
    graph: rustworkx.PyGraph[None, None] = rustworkx.PyGraph()
    graph.extend_from_edge_list([(node[first], node[second]) for first, second in edges])
    return sorted(tuple(labels[index] for index in sorted(nodes)) for nodes in rustworkx.connected_components(graph))
