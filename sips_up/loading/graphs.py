"""Topological ordering of dependency graphs that may have cycles."""

from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import connected_components


def find_strong_components[Vertex: Hashable](dependencies: Mapping[Vertex, Collection[Vertex]]) -> list[list[Vertex]]:
    """Return the strongly connected components of the graph `dependencies`, each after those it depends on."""
    with suppress(CycleError):
        return [[vertex] for vertex in TopologicalSorter(dependencies).static_order()]
    # SciPy is slow to import, and few domains have cycles.
    vertex_indices = {vertex: index for index, vertex in enumerate(dependencies)}
    edges = [
        (vertex_indices[source], vertex_indices[target])
        for source, targets in dependencies.items()
        for target in targets
    ]
    adjacency = csr_array(([1.0] * len(edges), tuple(zip(*edges, strict=True))), (len(dependencies),) * 2)
    labels = connected_components(adjacency, connection="strong")[1].tolist()
    members: dict[int, list[Vertex]] = {}
    for vertex, label in zip(dependencies, labels, strict=True):
        members.setdefault(label, []).append(vertex)
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(members, ()))
    for source, target in edges:
        if labels[source] != labels[target]:
            sorter.add(labels[source], labels[target])
    return [members[label] for label in sorter.static_order()]
