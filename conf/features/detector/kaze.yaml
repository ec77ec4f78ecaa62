detect:
  _target_: dotmo.features.opencv.OpenCvDetector
  algorithm: KAZE
  threshold: 0.0001
stock_response: 0.001
