detect:
  _target_: dotmo.features.opencv.OpenCvDetector
  algorithm: HarrisLaplaceFeatureDetector
  size_per_sigma: 6.0
refine:
  - _target_: dotmo.features.patches.adapt_shapes
    _partial_: true
    iterations: 2
