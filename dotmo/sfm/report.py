"""A self-contained HTML report of a reconstruction."""

from base64 import b64encode
from collections import Counter
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from dotmo.io.ownership import write_owned_file
from dotmo.pool import InterruptSafeThreadPool
from dotmo.sfm.graph import find_maximum_spanning_forest
from dotmo.sfm.inputs import PreparedImages
from dotmo.sfm.previews import read_preview
from dotmo.sfm.records import MIN_MATCH_COUNT, EdgeMatches, MatchEdge, ReconstructionSummary
from dotmo.sfm.top_view import TOP_VIEW_SIDE, render_top_view

THUMBNAIL_HEIGHT = 110
PAIR_HEIGHT = 380
MAX_PREVIEW_THREADS = 4  # Each decodes an image at its full size.
MAX_DRAWN_MATCHES = 80
MAX_DRAWN_EDGES = 1500


def _encode_data_uri(rgb: np.ndarray, file_format: str = "jpeg") -> str:
    parameters = [cv2.IMWRITE_JPEG_QUALITY, 80] if file_format == "jpeg" else []
    _, encoded = cv2.imencode(f".{file_format}", rgb[..., ::-1], parameters)
    return f"data:image/{file_format};base64,{b64encode(encoded.tobytes()).decode()}"


def _explain_unregistered(summary: ReconstructionSummary, names: list[str]) -> dict[str, str]:
    """Return, for each of `names` that is not in the largest model, the reason."""
    edge_counts = Counter(name for edge in summary.edges for name in edge.names)
    reasons = {
        name: f"matches {count} other(s), with too few matches or too little parallax to register"
        for name, count in edge_counts.items()
    }
    for index in reversed(range(1, len(summary.models))):
        reasons |= dict.fromkeys(summary.models[index].poses, f"in a separate model, number {index}")
    reasons |= dict.fromkeys(set(names) - set(summary.names), "could not be read")
    return {name: reasons.get(name, "matches no other") for name in names if name not in summary.largest_model.poses}


def _select_edges(summary: ReconstructionSummary) -> list[MatchEdge]:
    """Return the strongest edges and the spanning forest, weakest first so that the strongest are drawn on top."""
    strongest_edges = sorted(summary.edges, key=lambda edge: -edge.match_count)[:MAX_DRAWN_EDGES]
    edges_by_names = {edge.names: edge for edge in strongest_edges + find_maximum_spanning_forest(summary.edges)}
    return list(reversed(edges_by_names.values()))


def _build_match_figure(matches: EdgeMatches, image_directory: Path) -> dict[str, Any]:
    preview0, preview1 = (read_preview(image_directory / name, PAIR_HEIGHT) for name in matches.edge.names)
    match_count = len(matches.endpoints)
    drawn_indices = np.linspace(0, match_count - 1, min(match_count, MAX_DRAWN_MATCHES)).astype(int)
    points0 = preview0.transform_points(matches.endpoints[drawn_indices, 0])
    points1 = preview1.transform_points(matches.endpoints[drawn_indices, 1])
    points1[:, 0] += preview0.pixels.shape[1]
    pixels = np.hstack([preview0.pixels, preview1.pixels])
    lines = zip(np.hstack([points0, points1]).round(1).tolist(), matches.is_added[drawn_indices])
    return {"edge": matches.edge, "uri": _encode_data_uri(pixels), "size": pixels.shape[1::-1], "lines": lines}


def _build_column(summary: ReconstructionSummary, names: list[str]) -> dict[str, Any]:
    model = summary.largest_model
    top_view = render_top_view(model, bool(summary.origin)) if model.point_count else None
    return {
        "summary": summary,
        "unregistered": _explain_unregistered(summary, names),
        "edges": _select_edges(summary),
        "top_view": top_view and {"uri": _encode_data_uri(top_view.image, "png"), "cameras": top_view.cameras},
    }


def write_report(
    path: Path,
    source: Path,
    images: PreparedImages,
    summary: ReconstructionSummary,
    stock_summary: ReconstructionSummary | None,
) -> None:
    """Write the report, with its images embedded.

    Args:
        path: Output HTML file.
        source: Input directory, for the title.
        images: The images that were reconstructed.
        summary: Result with the original and the mapped images.
        stock_summary: Result with the original images alone, which is shown beside it.
    """
    image_directory = images.original.directory
    names = images.names

    def encode_thumbnail(name: str) -> str:
        return _encode_data_uri(read_preview(image_directory / name, THUMBNAIL_HEIGHT).pixels)

    with InterruptSafeThreadPool(min(MAX_PREVIEW_THREADS, cv2.getNumberOfCPUs())) as pool:
        thumbnails = dict(zip(summary.names, pool.map(encode_thumbnail, summary.names)))
    angles = np.linspace(0, 2 * np.pi, len(names), endpoint=False)
    columns = {"dotmo": _build_column(summary, names)}
    if stock_summary:
        columns["Stock COLMAP"] = _build_column(stock_summary, names)
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(
        source=source,
        images=images,
        numbers={name: index + 1 for index, name in enumerate(names)},
        node_positions=dict(zip(names, np.column_stack([np.sin(angles), -np.cos(angles)]).tolist())),
        thumbnails=thumbnails,
        columns=columns,
        match_figures=[_build_match_figure(matches, image_directory) for matches in summary.weakest_edges],
        min_match_count=MIN_MATCH_COUNT,
        max_drawn_matches=MAX_DRAWN_MATCHES,
        top_view_side=TOP_VIEW_SIDE,
    )
    write_owned_file(path, page.encode(errors="replace"))  # The name of an unreadable input need not be valid UTF-8.
