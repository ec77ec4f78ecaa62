"""Definitions of the report's columns and operators."""

from collections.abc import Iterable
from pathlib import Path

from dotmo.api import DEFAULT_OPERATOR, WEIGHTS_DIRECTORY
from dotmo.config import list_group_options
from dotmo.evaluation.field.summary import MIN_BASELINE_MATCHES
from dotmo.evaluation.pair import MIN_SOLVED_MATCHES, REPEATABILITY_KEYPOINT_COUNTS
from dotmo.evaluation.patch_tasks import NOISE_LEVELS
from dotmo.evaluation.protocol import UNTOUCHED
from dotmo.evaluation.results import ReportContent
from dotmo.features.matching import STOCK_RATIO
from dotmo.io.models import compute_checksum, read_model

_STRONGEST = "the strongest keypoints (protocol.scorer.strongest under Settings)"
_PATCH_TASKS = {
    "matching": "Mean average precision, in %, of finding each patch among those of one other view",
    "verification": "Average precision, in %, of telling pairs of one patch from pairs of different patches",
    "retrieval": "Mean average precision, in %, of finding each patch among those of all other views",
}
_FIELD_KINDS = {
    "tourist": "of landmarks, within 2 px of the epipolar geometry that RANSAC finds",
    "daynight": "by day and by night, within 2 px of the epipolar geometry that RANSAC finds",
    "webcam": "from a fixed camera, within 3 px of the ground truth after a known motion",
    "survey": "with known cameras, within 2 px of the true epipolar geometry",
    "photos": "of no special kind, within 2 px of the epipolar geometry that RANSAC finds",
}
COLUMNS = {
    "score": f"Correct nearest neighbors among {_STRONGEST}, in % of that setting",
    "matching_score": f"Correct nearest neighbors among {_STRONGEST}, in % of the smaller keypoint count",
    "mAP": "Area under precision over recall as the distance ratio varies, in %",
    "repeatability": f"Of {_STRONGEST}, the % detected at the same position in both views",
    "mean_repeatability": "The % of keypoints detected in both views, averaged over the strongest "
    f"{REPEATABILITY_KEYPOINT_COUNTS}",
    **{
        f"MMA@{threshold}": f"The % of mutual nearest neighbors within {threshold} px of the ground truth"
        for threshold in (1, 3)
    },
    **{
        f"H_AUC@{threshold}": "Area under the recall curve of RANSAC homographies, "
        f"up to {threshold} px of corner error, in %"
        for threshold in (3, 10)
    },
    "stock": f"Matches per pair within 3 px of the ground truth, at the detector's defaults and ratio {STOCK_RATIO}",
    "sharp": "Matches per pair like stock's, but within 1 px",
    "inliers": "Of the stock keypoints' matches that pass the ratio test, the % within 3 px",
    "solved": f"The % of pairs with {MIN_SOLVED_MATCHES} or more correct matches at the detector's default settings",
    "correct": "Matches on their epipolar lines, minus the count after shuffling their endpoints",
    "matches": "Matches per pair: with protocol=wxbs all that pass the ratio test, with protocol=field correct ones",
    **{task: f"{definition}, averaged over the noise levels" for task, definition in _PATCH_TASKS.items()},
    **{
        f"{task}_{level}": f"{definition}, with frames rotated by up to {noise.degrees}° and shifted by up to "
        f"{noise.shift} sigma"
        for task, definition in _PATCH_TASKS.items()
        for level, noise in NOISE_LEVELS.items()
    },
    "registered": "Views in COLMAP's largest model",
    "points": "3D points in COLMAP's largest model",
    "track_length": "Views per 3D point",
    "reprojection_error": "The mean distance from a 3D point's projection to its keypoint, in pixels; lower is better",
    "pose_error": "The median over pairs of registered views of the worse of the rotation and direction errors, in "
    "degrees; lower is better",
    "pose_AUC@5": "Area under the recall curve of pairs, up to 5° of pose error, in %; unregistered views fail",
    "position_error": "The RMS distance of the cameras from the true ones after the best similarity, in thousandths of "
    "their unit (mm for metres); lower is better",
    **{kind: f"Matches per pair of images {definition}" for kind, definition in _FIELD_KINDS.items()},
    "error": "The median distance of a survey's correct matches to the true geometry, in pixels; lower is better",
    "keypoints": "Keypoints per image",
    "lowest_ratio": f"The lowest ratio of matches among sets with {MIN_BASELINE_MATCHES} or more on the baseline",
    "change": "The value to its left relative to the baseline's, minus 100%",
}


def define_columns(content: ReportContent) -> dict[str, str]:
    """Return the definition of each metric that appears in the tables and charts of `content`."""
    # Some tables name a metric in the second cell of each row, instead of in the header.
    names = [name for table in content.tables.values() for name in (*table[0], *(row[1] for row in table))]
    names += [chart.metric for chart in content.charts.values()]
    difference = "The mean difference from the baseline, and its 95% interval from a bootstrap over scenes"
    return {name: COLUMNS.get(name, difference) for name in names if name in COLUMNS or name.endswith("[95%]")}


def _describe_model(path: Path) -> str:
    if path.suffix != ".safetensors" or not path.is_file():  # `model` may be a YAML file, or an interpolation.
        return ""
    model = read_model(path)
    return f", of kind {model.settings['kind']}, with checksum {compute_checksum(model)[:12]}"


def _describe_operator(name: str, model: str | None) -> str:
    if model and name == Path(model).name:
        return f"The model file {model}{_describe_model(Path(model))}"
    if name == UNTOUCHED:
        return "No operator: the files' own values, in 8 bits. With protocol=field, linear files get one exposure."
    if name.endswith(" (left out)"):
        return "Trained from scratch for each scene, on the other scenes; the models are under folds/"
    if name not in list_group_options("operator"):
        return "The operator in the file of this name"
    if (weights_path := WEIGHTS_DIRECTORY / f"{name}.safetensors").is_file():
        return f"dotmo's {'default' if name == DEFAULT_OPERATOR else 'shipped'} model{_describe_model(weights_path)}"
    return "A fixed operator at dotmo's settings for it; nothing in it is learned"


def describe_operators(names: Iterable[str], model: str | None) -> dict[str, str]:
    """Return a description of each operator in `names`. `model` is the path given as `model=`, if any."""
    return {name: _describe_operator(name, model) for name in dict.fromkeys(names)}
