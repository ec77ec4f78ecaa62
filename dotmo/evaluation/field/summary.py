"""Geometric means over sets, and ratios to the baseline."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dotmo.evaluation.field.sets import KINDS, RANSAC_KINDS, SURVEY
from dotmo.evaluation.metrics import geometric_mean
from dotmo.evaluation.results import MAIN_KIND, BarChart, ReportContent, ResultRow, Summary

DECIMALS = {"error": 3, "keypoints": 0}
MIN_RANSAC_INLIERS = 15  # COLMAP's min_num_inliers. RANSAC finds about 10 among random matches.
MIN_BASELINE_MATCHES = 30  # For the lowest ratio: random inliers dominate the ratios of smaller counts.
UNDEFINED = "n/a"
NOTE = (
    "Counts are geometric means of 1 + count, over a set's pairs and then over sets. "
    "The error is in pixels, and lower is better. Ratios to {} are in brackets."
)
UNDEFINED_NOTE = f" A ratio is {UNDEFINED} where there are too few correct matches to divide by."


def _compute_totals(rows: Sequence[ResultRow]) -> dict[str, float]:
    columns = {kind: [row.scores["matches"] for row in rows if row.kind == kind] for kind in KINDS}
    columns["error"] = [row.scores["error"] for row in rows if row.kind == SURVEY]
    columns["keypoints"] = [row.scores["keypoints"] for row in rows]
    return {name: geometric_mean(values) for name, values in columns.items() if values}


def _compute_ratios(scores: dict[str, float], baseline: dict[str, float], defined: dict[str, bool]) -> dict[str, float]:
    return {
        f"{name}_ratio": scores[name] / baseline[name] if is_defined and baseline[name] else np.nan
        for name, is_defined in defined.items()
    }


def _add_set_ratios(row: ResultRow, baseline: ResultRow) -> ResultRow:
    """A ratio needs a baseline with matches, and more than random inliers with at least one of the two operators."""
    count = row.scores["max_matches"]
    baseline_count = baseline.scores["max_matches"]
    is_significant = row.kind not in RANSAC_KINDS or max(count, baseline_count) >= MIN_RANSAC_INLIERS
    defined = {
        "matches": baseline_count > 0 and is_significant,
        "error": min(count, baseline_count) > 0,
        "keypoints": baseline.scores["keypoints"] > 1,
    }
    return replace(row, scores=row.scores | _compute_ratios(row.scores, baseline.scores, defined))


def _compute_total_ratios(rows: Sequence[ResultRow], baseline_totals: dict[str, float]) -> dict[str, float]:
    """`rows` are one operator's, with their set ratios."""

    def has_ratio(row: ResultRow, name: str) -> bool:
        return not np.isnan(row.scores[f"{name}_ratio"])

    defined = {kind: any(has_ratio(row, "matches") for row in rows if row.kind == kind) for kind in KINDS}
    defined["error"] = all(has_ratio(row, "error") for row in rows if row.kind == SURVEY)
    defined["keypoints"] = any(has_ratio(row, "keypoints") for row in rows)
    totals = _compute_totals(rows)
    return totals | _compute_ratios(totals, baseline_totals, {name: defined[name] for name in totals})


def _find_lowest_ratio(rows: Sequence[ResultRow], baseline_rows: dict[str, ResultRow]) -> tuple[float, str]:
    """Return the lowest match ratio among one operator's rows, and its set."""
    eligible_rows = [row for row in rows if baseline_rows[row.scene].scores["matches"] >= MIN_BASELINE_MATCHES]
    return min(((row.scores["matches_ratio"], row.scene) for row in eligible_rows), default=(np.nan, "none"))


def _format_ratio(ratio: float) -> str:
    return UNDEFINED if np.isnan(ratio) else f"{ratio:.2f}"


def _format_cell(scores: dict[str, float], name: str, is_baseline: bool) -> str:
    number = f"{scores[name]:.{DECIMALS.get(name, 1)}f}"
    return number if is_baseline else f"{number} ({_format_ratio(scores[f'{name}_ratio'])})"


def summarize_ratios(rows: Sequence[ResultRow], baseline: str) -> ReportContent:
    """Build the tables of `protocol=field`.

    Args:
        rows: One per set and operator, with the scores `matches`, `error`, `keypoints` and `max_matches`.
        baseline: The operator that ratios refer to.

    Returns:
        The totals, each operator's lowest ratio and each set's metrics. An undefined ratio is NaN.
    """
    baseline_rows = {row.scene: row for row in rows if row.operator == baseline}
    baseline_totals = _compute_totals(list(baseline_rows.values()))
    rows = [_add_set_ratios(row, baseline_rows[row.scene]) for row in rows]
    features = rows[0].features
    operators = list(dict.fromkeys(row.operator for row in rows))

    summaries = []
    overall_table = [["features", "operator", *baseline_totals]]
    lowest_table = [["operator", "set", "lowest_ratio"]]
    for name in operators:
        operator_rows = [row for row in rows if row.operator == name]
        totals = _compute_total_ratios(operator_rows, baseline_totals)
        lowest_ratio, lowest_set = _find_lowest_ratio(operator_rows, baseline_rows)
        summaries.append(Summary(MAIN_KIND, features, name, totals | {"lowest_ratio": lowest_ratio}, None))
        cells = [_format_cell(totals, column, name == baseline) for column in baseline_totals]
        overall_table.append([features, name, *cells])
        if name != baseline and not np.isnan(lowest_ratio):
            lowest_table.append([name, lowest_set, _format_ratio(lowest_ratio)])

    scores = {(row.scene, row.operator): row.scores for row in rows}
    set_table = [["set", "figure", *operators]]
    for scene, row in baseline_rows.items():
        for column in ("matches", "error") if row.kind == SURVEY else ("matches",):
            cells = [_format_cell(scores[scene, name], column, name == baseline) for name in operators]
            set_table.append([scene, column, *cells])
    tables = {"Results": overall_table, "Lowest ratio of any set": lowest_table, "Each set": set_table}
    has_undefined = any(f"({UNDEFINED})" in cell for table_row in set_table for cell in table_row)
    return ReportContent(
        rows,
        summaries,
        {title: table for title, table in tables.items() if len(table) > 1},
        NOTE.format(baseline) + UNDEFINED_NOTE * has_undefined,
        {f"Matches per set, as ratios to {baseline}": BarChart(rows, "matches_ratio", "scene")},
    )
