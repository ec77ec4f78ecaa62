detect:
  _target_: dotmo.features.opencv.OpenCvDetector
  algorithm: AKAZE
  size_per_sigma: 3.0
  threshold: 0.0001
stock_response: 0.001
