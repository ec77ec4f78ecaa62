detect:
  _target_: dotmo.features.opencv.OpenCvDetector
  algorithm: ORB
  size_per_sigma: 15.0
relaxed:
  nfeatures: 3000
stock_response: 1
