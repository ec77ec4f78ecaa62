detect:
  _target_: dotmo.features.opencv.OpenCvDetector
  algorithm: MSDDetector
  size_per_sigma: 3.5
