"""The evaluation report: one self-contained HTML page."""

from base64 import b64encode
from io import BytesIO
from pathlib import Path

import cv2
import jinja2
import numpy as np
import yaml
from matplotlib.figure import Figure

from dotmo.evaluation import figures
from dotmo.evaluation.glossary import define_columns, describe_operators
from dotmo.evaluation.results import MAIN_KIND, ReportContent
from dotmo.io.ownership import write_owned_file


def _encode_figure_uri(figure: Figure) -> str:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


def _encode_image_uri(rgb: np.ndarray) -> str:
    jpeg = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return f"data:image/jpeg;base64,{b64encode(jpeg.tobytes()).decode()}"


def write_report(path: Path, content: ReportContent, visualizations: dict[str, np.ndarray], config_yaml: str) -> None:
    """Write the HTML report.

    Args:
        path: Output file.
        content: The tables and charts.
        visualizations: uint8 RGB images of matches, by caption.
        config_yaml: The run's configuration.
    """
    config = yaml.safe_load(config_yaml)
    config["baseline"] = content.baseline or config["baseline"]
    charts = {
        title: figures.plot_bars(chart.rows, chart.metric, chart.group_by) for title, chart in content.charts.items()
    }
    if curve_rows := [row for row in content.rows if row.kind == MAIN_KIND and row.precision]:
        charts["Precision and recall as the distance ratio varies"] = figures.plot_precision_recall(curve_rows)
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(
        tables=content.tables,
        note=content.note,
        charts={title: _encode_figure_uri(figure) for title, figure in charts.items()},
        visualizations={caption: _encode_image_uri(image) for caption, image in visualizations.items()},
        glossary={
            "Operators": describe_operators((row.operator for row in content.rows), config["model"]),
            "Columns": define_columns(content),
        },
        settings=yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
    )
    write_owned_file(path, page)
