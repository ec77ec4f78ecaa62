detect:
  _target_: dotmo.features.opencv.OpenCvDetector
  algorithm: FastFeatureDetector
  size_per_sigma: 3.5
  threshold: 5
stock_response: 10
