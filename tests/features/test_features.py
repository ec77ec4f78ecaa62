import cv2
import numpy as np
import pytest
from sklearn.decomposition import PCA

import dotmo
from dotmo.config import list_group_options
from dotmo.features.extractor import load_extractor
from dotmo.features.matching import match_descriptors
from dotmo.features.opencv import get_algorithm
from dotmo.features.projection import fit_pca, fit_zca, normalize_rows

# These are tested in test_networks.py and test_pretrained.py.
LEARNED = ("hardnet", "tfeat", "disk", "disk_lightglue", "aliked", "keynet", "keynet_affnet")
FEATURES = [name for name in list_group_options("features") if name not in LEARNED]
FEATURES += [f"{name}+sift" for name in list_group_options("features/detector") if name not in LEARNED]


@pytest.mark.parametrize("name", [*FEATURES, "rootsift+zca", "orb+surf", "dog+orb", "fast_hessian+surf"])
def test_extractor_with_rotated_image_finds_correct_matches(name, match_warped_pair):
    is_correct = match_warped_pair(name, 5 if name == "brief" else 35, 1.05)  # BRIEF has no orientation.
    assert is_correct.sum() >= 25 and is_correct.mean() > 0.7


@pytest.mark.parametrize(("degrees", "scale"), [(90, 1), (160, 1), (0, 0.6), (45, 1.5)])
def test_surf_with_rotation_and_scale_finds_half_of_sift_matches(degrees, scale, match_warped_pair):
    surf_count, sift_count = (match_warped_pair(name, degrees, scale).sum() for name in ("surf", "sift"))
    assert surf_count >= 0.5 * sift_count > 15


def test_surf_with_graffiti_sequence_finds_correct_matches(shared, label_matches):
    directory = shared / "data/sequences/v_graf"
    images = [cv2.imread(str(directory / f"{index}.png"), cv2.IMREAD_GRAYSCALE) for index in (1, 2)]
    is_correct = label_matches(load_extractor("surf"), *images, np.loadtxt(directory / "H_1_2"))
    assert is_correct.sum() > 80 and is_correct.mean() > 0.8


@pytest.mark.parametrize("detectors", [("hessian", "hessian_affine"), ("harris_laplace", "harris_affine")])
def test_adapt_shapes_with_anisotropic_scaling_finds_more_matches(detectors, load_day_image, label_matches):
    homography = np.diag([0.55, 1, 1])
    warped = cv2.resize(load_day_image(), None, fx=0.55, fy=1, interpolation=cv2.INTER_AREA)
    extractors = [load_extractor(f"{name}+dsp_sift") for name in detectors]
    circular_count, affine_count = (
        label_matches(extractor, load_day_image(), warped, homography).sum() for extractor in extractors
    )
    assert affine_count > circular_count


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("size", [1, 33, 70])
def test_extractor_with_small_and_blank_images_returns_no_matches(name, size, load_day_image):
    extractor = load_extractor(name)
    blank = extractor.extract(np.zeros((size, size), np.uint8))
    small = extractor.extract(load_day_image()[:size, :size].copy())
    assert len(extractor.match(blank, small).accepted_pairs) == 0


@pytest.mark.parametrize(("dtype", "norm"), [(np.uint8, cv2.NORM_HAMMING), (np.float32, cv2.NORM_L2)])
def test_match_descriptors_with_random_descriptors_matches_opencv_ratios(dtype, norm):
    descriptors0, descriptors1 = np.random.default_rng(0).integers(0, 256, (2, 50, 32)).astype(dtype)
    matches = match_descriptors(descriptors0, descriptors1)
    neighbors = cv2.BFMatcher(norm).knnMatch(descriptors0, descriptors1, 2)
    expected = [nearest.distance / second_nearest.distance for nearest, second_nearest in neighbors]
    np.testing.assert_allclose(matches.ratios, np.array(expected)[matches.pairs[:, 0]], rtol=1e-4)
    assert (np.diff(matches.ratios) >= 0).all()


def test_fit_pca_and_zca_with_gaussian_rows_match_scikit_learn_and_whiten():
    rows = np.random.default_rng(0).normal(size=(500, 6)) * [6, 5, 4, 3, 2, 1]
    expected_axes = PCA(3).fit(normalize_rows(rows)).components_.T
    np.testing.assert_allclose(abs(fit_pca(rows, 3).matrix), abs(expected_axes), atol=1e-4)
    zca = fit_zca(rows, variance_fraction=1.0)
    np.testing.assert_allclose(np.cov(((normalize_rows(rows) - zca.mean) @ zca.matrix).T), np.eye(6), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "message"), [("fast+kaze", "KAZE detector"), ("orb+zca", "real-valued"), ("x", "choose from")]
)
def test_load_extractor_with_invalid_combination_raises_input_error(name, message, load_day_image):
    with pytest.raises(dotmo.InputError, match=message):
        load_extractor(name).fit_projections([load_day_image()])


@pytest.mark.parametrize("attenuation", [1, 4])
@pytest.mark.parametrize(
    ("detector", "algorithm", "settings"),
    [
        ("orb", "ORB", {}),
        ("harris", "GFTTDetector", {"useHarrisDetector": True}),
        ("fast", "FastFeatureDetector", {}),
        ("dog", "SIFT", {}),
        ("kaze", "KAZE", {}),
    ],
)
def test_is_stock_with_opencv_detector_selects_default_detections(
    detector, algorithm, settings, attenuation, load_day_image
):
    image = load_day_image()[50:250, 50:330] // attenuation
    extractor = load_extractor(f"{detector}+sift")
    features = extractor.extract(image, max_keypoints=10**5)
    stock = features[extractor.is_stock(features)].points
    expected = get_algorithm(algorithm, **settings).detect(image)
    assert sorted(map(tuple, stock)) == sorted(keypoint.pt for keypoint in expected)
    assert len(features) > len(stock) or detector == "orb"  # ORB may find no more in a dark image.


def test_is_stock_with_mser_excludes_regions_below_default_min_area():
    image = np.full((80, 120), 200, np.uint8)
    image[20:26, 20:26] = image[40:48, 80:88] = 50  # 36 and 64 pixels
    extractor = load_extractor("mser+sift")
    features = extractor.extract(image)
    is_stock = dict(zip(map(tuple, features.points), extractor.is_stock(features)))
    assert is_stock[83.5, 43.5] and not is_stock[22.5, 22.5]
