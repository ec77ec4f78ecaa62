detect:
  _target_: dotmo.features.opencv.OpenCvDetector
  algorithm: HarrisLaplaceFeatureDetector
  size_per_sigma: 6.0
