detect:
  _target_: dotmo.features.opencv.OpenCvDetector
  algorithm: GFTTDetector
  size_per_sigma: 1.5
  useHarrisDetector: true
relaxed:
  maxCorners: 4000
  qualityLevel: 0.0001
  minDistance: 3
stock_response: 1
