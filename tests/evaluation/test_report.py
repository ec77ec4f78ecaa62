import html
import re
import shutil
from pathlib import Path

import pytest
import yaml

from dotmo.api import DEFAULT_OPERATOR, WEIGHTS_DIRECTORY
from dotmo.config import list_group_options, read_group
from dotmo.evaluation.field.sets import KINDS
from dotmo.evaluation.field.summary import summarize_ratios
from dotmo.evaluation.glossary import COLUMNS, define_columns, describe_operators
from dotmo.evaluation.results import ResultRow, summarize_means


def test_write_report_with_model_file_defines_columns_operators_and_baseline(crop, save, dotmo_cli):
    for name in "ab":
        save(f"root/scene/{name}.pfm", crop)
    shutil.copy(WEIGHTS_DIRECTORY / "cnn.safetensors", "root/model.safetensors")
    command = "evaluate output=run data.root=root operators=log features=sift model=root/model.safetensors"
    assert dotmo_cli(*command.split())[0] == 0
    page = html.unescape(Path("run/report.html").read_text())
    definitions = dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", page))
    assert set(re.findall("<th>(.*?)</th>", page)) - {"features", "operator"} <= set(definitions)
    assert set(Path("run/results.csv").read_text().splitlines()[0].split(",")[4:]) <= set(COLUMNS)
    assert "root/model.safetensors, of kind cnn" in definitions["model.safetensors"]
    assert "nothing in it is learned" in definitions["log"]
    # The shipped baseline, exposure, is not among the operators.
    assert yaml.safe_load(re.search("<pre>(.*)</pre>", page, re.DOTALL)[1])["baseline"] == "log"
    assert "The baseline is log." in page


@pytest.mark.parametrize("protocol", sorted(set(list_group_options("protocol")) - {"field"}))
def test_glossary_with_each_protocol_defines_all_columns(protocol):
    assert set(read_group("protocol", protocol)["columns"]) <= set(COLUMNS)


def test_define_columns_with_field_tables_covers_all_columns():
    rows = [
        ResultRow(kind, "untouched", "colmap", {"matches": 9, "error": 1, "keypoints": 9, "max_matches": 50}, kind)
        for kind in KINDS
    ]
    assert set(define_columns(summarize_ratios(rows, "untouched"))) == {*KINDS, "matches", "error", "keypoints"}


def test_describe_operators_with_shipped_retrained_and_yaml_models_names_origin():
    definitions = describe_operators([DEFAULT_OPERATOR, "svr", "svr (left out)"], None).values()
    expected_fragments = ("default model", "shipped model", "from scratch")
    assert all(fragment in definition for fragment, definition in zip(expected_fragments, definitions))
    assert describe_operators(["mine.yaml"], "a/mine.yaml") == {"mine.yaml": "The model file a/mine.yaml"}


def test_best_operator_table_with_stronger_baseline_reports_negative_change():
    scores_by_feature = {"sift": [(10, 100), (15, 90), (12, 200)], "orb": [(20, 0), (10, 5), (18, 7)]}
    rows = [
        ResultRow("scene", operator, features, {"score": score, "mAP": 1, "stock": stock})
        for features, pairs in scores_by_feature.items()
        for operator, (score, stock) in zip(("exposure", "cnn", "bandpass"), pairs)
    ]
    tables = summarize_means(rows, ["score", "mAP", "stock"], "exposure").tables
    assert tables["Each feature on exposure and on its best other operator"] == [
        ["features", "operator", "score on exposure", "score", "change", "stock on exposure", "stock", "change"],
        ["sift", "cnn", "10.0", "15.0", "+50%", "100.0", "90.0", "-10%"],
        ["orb", "bandpass", "20.0", "18.0", "-10%", "0.0", "7.0", ""],
    ]
