import cv2
import numpy as np
import pytest

METERS_PER_DEGREE = np.array([111_190.0, 74_625.0])  # North and east at latitude 48° on WGS 84.
ENU_CENTERS = np.array([[0, 0, 0], [30, 5, 2], [10, 40, -1], [-25, 20, 4], [-10, -30, 0], [35, 25, 1.0]])
MODEL_ROTATION = cv2.Rodrigues(np.array([0.4, -1.1, 2.0]))[0]


def convert_to_gps(enu_points):
    return np.column_stack([[48, 11] + enu_points[:, 1::-1] / METERS_PER_DEGREE, 500 + enu_points[:, 2]])


@pytest.mark.parametrize(
    ("bad_fix", "bad_fix_count"), [((0, 0, 0), 1), ((0, 0, 0), 3), ((40.7, -74, 10), 1), ((48.001, 11, 500), 1)]
)
def test_align_to_gps_bad_first_fix_uses_first_inlier_as_origin(call_helper, bad_fix, bad_fix_count):
    positions = convert_to_gps(ENU_CENTERS)
    positions[:bad_fix_count] = bad_fix
    origin, centers = call_helper("align_model", 0.1 * ENU_CENTERS @ MODEL_ROTATION + 3, positions)
    assert origin == positions[bad_fix_count].tolist()
    assert centers == pytest.approx(ENU_CENTERS - ENU_CENTERS[bad_fix_count], abs=0.05)


def test_align_to_gps_collinear_inliers_with_outliers_leaves_model_unchanged(call_helper):
    enu_centers = ENU_CENTERS * [1, 0.01, 0.01]
    positions = convert_to_gps(enu_centers)
    positions[0] = 48.5, 11, 500
    positions[1] = 48, 11.5, 500
    origin, centers = call_helper("align_model", enu_centers @ MODEL_ROTATION, positions)
    assert origin == []
    assert centers == pytest.approx(enu_centers @ MODEL_ROTATION)
