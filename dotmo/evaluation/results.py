"""Result rows, their aggregation, and their output as tables, CSV and JSON."""

import csv
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from io import StringIO
from pathlib import Path

import numpy as np

from dotmo.evaluation.metrics import compute_bootstrap_interval
from dotmo.io.ownership import write_owned_file

# Values of a row's `kind`. Under `protocol=field`, it is the kind of the image set instead.
MAIN_KIND = "main"
SAME_LIGHT_KIND = "same light"
UNRELATED_KIND = "unrelated"
TABLE_TITLES = {
    MAIN_KIND: "Results",
    SAME_LIGHT_KIND: "Control: one lighting, moved twice",
    UNRELATED_KIND: "Control: unrelated scenes, which should score about zero",
}
CSV_NAME = "results.csv"
JSON_NAME = "results.json"

Table = list[list[str]]  # The first row is the header.


@dataclass
class ResultRow:
    """The metrics of one operator and one feature on one scene. The field names are keys of the JSON file."""

    scene: str
    operator: str
    features: str
    scores: dict[str, float]
    kind: str = MAIN_KIND
    precision: list[float] = field(default_factory=list)  # At each of `metrics.RECALLS`


@dataclass
class Summary:
    """The mean metrics over scenes. The field names are keys of the JSON file."""

    kind: str
    features: str
    operator: str
    scores: dict[str, float]
    gain: tuple[float, float, float] | None  # The primary metric minus the baseline's, and its 95% interval


@dataclass
class BarChart:
    """The mean of `metric` for each operator, grouped by the attribute `group_by` of the rows."""

    rows: Sequence[ResultRow]
    metric: str
    group_by: str


@dataclass
class ReportContent:
    """The content of the console output, the result files and the report."""

    rows: Sequence[ResultRow]
    summaries: list[Summary]
    tables: dict[str, Table]  # By title
    note: str  # Caption of the tables
    charts: dict[str, BarChart]  # By title
    baseline: str | None = None  # Set where the effective baseline can differ from the configured one.


def summarize_rows(rows: Sequence[ResultRow], primary_metric: str, baseline: str) -> list[Summary]:
    """Average the rows over scenes.

    Args:
        rows: The results of all scenes.
        primary_metric: The metric that is compared with the baseline's, paired by scene.
        baseline: Name of the reference operator.

    Returns:
        One summary per kind, feature and operator, in order of first appearance. A gain needs at least two scenes.
    """
    groups: dict[tuple[str, str, str], dict[str, ResultRow]] = defaultdict(dict)
    for row in rows:
        groups[row.kind, row.features, row.operator][row.scene] = row
    kinds = list(dict.fromkeys(row.kind for row in rows))
    feature_names = list(dict.fromkeys(row.features for row in rows))
    summaries = []
    for kind, features, operator in sorted(groups, key=lambda key: (kinds.index(key[0]), feature_names.index(key[1]))):
        scene_rows = list(groups[kind, features, operator].values())
        means = {name: float(np.mean([row.scores[name] for row in scene_rows])) for name in scene_rows[0].scores}
        baseline_rows = groups.get((kind, features, baseline))
        gain = None
        if baseline_rows and operator != baseline and len(scene_rows) > 1:
            differences = np.array(
                [row.scores[primary_metric] - baseline_rows[row.scene].scores[primary_metric] for row in scene_rows]
            )
            gain = (float(differences.mean()), *compute_bootstrap_interval(differences))
        summaries.append(Summary(kind, features, operator, means, gain))
    return summaries


def _build_summary_table(summaries: Sequence[Summary], columns: Sequence[str], baseline: str) -> Table:
    table = [["features", "operator", *columns, f"{columns[0]} vs {baseline} [95%]"]]
    for summary in summaries:
        gain = "{:+.1f} [{:+.1f}, {:+.1f}]".format(*summary.gain) if summary.gain else ""
        cells = [f"{summary.scores[name]:.{2 if 'error' in name else 1}f}" for name in columns]
        table.append([summary.features, summary.operator, *cells, gain])
    return table


def _build_best_operator_table(summaries: Sequence[Summary], columns: Sequence[str], baseline: str) -> Table:
    """Compare each feature's baseline with the best other operator by `columns[0]`, even if that one is worse."""
    header = [title for name in columns for title in (f"{name} on {baseline}", name, "change")]
    table = [["features", "operator", *header]]
    for features in dict.fromkeys(summary.features for summary in summaries):
        scores = {summary.operator: summary.scores for summary in summaries if summary.features == features}
        baseline_scores = scores.pop(baseline)
        best_operator = max(scores, key=lambda operator: scores[operator][columns[0]])
        cells = [features, best_operator]
        for name in columns:
            baseline_value = baseline_scores[name]
            value = scores[best_operator][name]
            change = f"{value / baseline_value - 1:+.0%}" if baseline_value else ""
            cells += [f"{baseline_value:.1f}", f"{value:.1f}", change]
        table.append(cells)
    return table


def summarize_means(rows: Sequence[ResultRow], columns: Sequence[str], baseline: str) -> ReportContent:
    """Build tables and charts of arithmetic means over scenes.

    Args:
        rows: The results of all scenes.
        columns: The metrics in the tables. The first is the primary metric.
        baseline: Name of the reference operator.

    Returns:
        One table per kind of row, a table of each feature's best operator if there are several, and bar charts.
    """
    primary_metric = columns[0]
    summaries = summarize_rows(rows, primary_metric, baseline)
    summaries_by_kind = defaultdict(list)
    for summary in summaries:
        summaries_by_kind[summary.kind].append(summary)
    tables = {
        TABLE_TITLES[kind]: _build_summary_table(group, columns, baseline) for kind, group in summaries_by_kind.items()
    }
    main_rows = [row for row in rows if row.kind == MAIN_KIND]
    if len({row.features for row in main_rows}) > 1 and len({row.operator for row in main_rows}) > 2:
        compared_columns = [name for name in columns if name in (primary_metric, "stock")]
        tables[f"Each feature on {baseline} and on its best other operator"] = _build_best_operator_table(
            summaries_by_kind[MAIN_KIND], compared_columns, baseline
        )
    first_feature = main_rows[0].features
    first_feature_rows = [row for row in main_rows if row.features == first_feature]
    charts = {
        f"{primary_metric} per scene, with {first_feature}": BarChart(first_feature_rows, primary_metric, "scene"),
        f"{primary_metric} per feature": BarChart(main_rows, primary_metric, "features"),
    }
    if main_rows[0].precision:
        charts["mAP per feature"] = BarChart(main_rows, "mAP", "features")
    note = f"Means over scenes. The baseline is {baseline}. Differences and their intervals need two or more scenes."
    return ReportContent(rows, summaries, tables, note, charts, baseline)


def format_table(table: Table) -> str:
    """Format a table for the console. The first two columns are left-aligned, and the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*table)]
    lines = []
    for row in table:
        cells = [
            cell.ljust(widths[index]) if index < 2 else cell.rjust(widths[index]) for index, cell in enumerate(row)
        ]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def _escape_formula(cell: str) -> str:
    """Spreadsheet programs execute a CSV cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_results(output_directory: Path, rows: Sequence[ResultRow], summaries: Sequence[Summary]) -> None:
    """Write `rows` to `results.csv`, and `summaries` and `rows` to `results.json`."""
    with StringIO() as buffer:
        writer = csv.writer(buffer)
        writer.writerow(["kind", "scene", "operator", "features", *rows[0].scores])
        for row in rows:
            labels = map(_escape_formula, (row.kind, row.scene, row.operator, row.features))
            writer.writerow([*labels, *(f"{value:.4f}" for value in row.scores.values())])
        write_owned_file(output_directory / CSV_NAME, buffer.getvalue())
    document = {"summary": list(map(asdict, summaries)), "rows": list(map(asdict, rows))}
    # An undefined metric is NaN, which is not valid JSON. The round trip replaces it with null.
    document = json.loads(json.dumps(document, default=float), parse_constant=lambda _: None)
    write_owned_file(output_directory / JSON_NAME, json.dumps(document, indent=1))
