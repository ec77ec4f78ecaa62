"""The report's charts, which follow figures 4 to 6 of the paper."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from dotmo.evaluation.metrics import RECALLS
from dotmo.evaluation.results import ResultRow

_TAB20 = [colormaps["tab20"](index) for index in range(20)]
COLORS = _TAB20[::2] + _TAB20[1::2]


def _get_unique_values(rows: Sequence[ResultRow], attribute: str) -> list[str]:
    return list(dict.fromkeys(getattr(row, attribute) for row in rows))


def _escape_mathtext(label: str) -> str:
    return label.replace("$", r"\$")


def _add_legend(figure: Figure, handles: Sequence[object], operators: list[str]) -> None:
    labels = map(_escape_mathtext, operators)
    figure.legend(handles, labels, loc="outside right upper", frameon=False)  # type: ignore[call-overload]


def plot_bars(rows: Sequence[ResultRow], metric: str, group_by: str) -> Figure:
    """Plot the mean of one metric as a grouped bar chart.

    Args:
        rows: The results to average.
        metric: Key of the rows' `scores`.
        group_by: The attribute that defines a group of bars: `scene` or `features`.

    Returns:
        A figure with one bar per operator and group.
    """
    groups = _get_unique_values(rows, group_by)
    operators = _get_unique_values(rows, "operator")
    figure = Figure((11, 3.8), layout="constrained")
    axes = figure.subplots()
    bar_width = 0.8 / len(operators)
    handles = []
    for index, operator in enumerate(operators):
        operator_rows = [row for row in rows if row.operator == operator]
        means = [
            np.mean([row.scores[metric] for row in operator_rows if getattr(row, group_by) == group])
            for group in groups
        ]
        positions = np.arange(len(groups)) - 0.4 + (index + 0.5) * bar_width
        handles.append(axes.bar(positions, means, bar_width, color=COLORS[index % len(COLORS)]))
    rotation = 30 if len(groups) > 8 else 0
    alignment = "right" if rotation else "center"
    axes.set_xticks(range(len(groups)), map(_escape_mathtext, groups), rotation=rotation, ha=alignment)
    axes.set_ylabel(metric)
    axes.spines[["top", "right"]].set_visible(False)
    _add_legend(figure, handles, operators)
    return figure


def plot_precision_recall(rows: Sequence[ResultRow]) -> Figure:
    """Plot each operator's mean precision-recall curve, in one subplot per feature."""
    feature_names = _get_unique_values(rows, "features")
    operators = _get_unique_values(rows, "operator")
    column_count = min(len(feature_names), 4)
    row_count = math.ceil(len(feature_names) / column_count)
    figure = Figure((11, 0.8 + 3 * row_count), layout="constrained")
    for position, name in enumerate(feature_names, 1):
        axes = figure.add_subplot(row_count, column_count, position)
        handles = []
        for index, operator in enumerate(operators):
            curve = np.mean([row.precision for row in rows if (row.features, row.operator) == (name, operator)], 0)
            handles += axes.plot(RECALLS, curve, color=COLORS[index % len(COLORS)])
        axes.set(title=name, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    _add_legend(figure, handles, operators)
    return figure
