"""The match graph, whose nodes are images and whose edges are verified pairs."""

from collections.abc import Iterable

from dotmo.sfm.records import MatchEdge


def find_maximum_spanning_forest(edges: Iterable[MatchEdge]) -> list[MatchEdge]:
    """Run Kruskal's algorithm with match counts as weights.

    Args:
        edges: Edges of the match graph.

    Returns:
        The forest's edges by descending match count. No path of stronger edges connects the two images of any of them.
    """
    components: dict[str, set[str]] = {}
    forest = []
    for edge in sorted(edges, key=lambda edge: -edge.match_count):
        smaller, larger = sorted((components.setdefault(name, {name}) for name in edge.names), key=len)
        if smaller is not larger:
            larger |= smaller
            components |= dict.fromkeys(smaller, larger)
            forest.append(edge)
    return forest
