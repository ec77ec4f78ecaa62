detect:
  _target_: dotmo.features.opencv.OpenCvDetector
  algorithm: BRISK
  size_per_sigma: 6.0
  thresh: 15
stock_response: 30
