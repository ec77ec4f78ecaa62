detect:
  _target_: dotmo.features.opencv.OpenCvDetector
  algorithm: SIFT
  contrastThreshold: 0.002
stock_response: 0.01333333
