detector: akaze
describe:
  _target_: dotmo.features.opencv.OpenCvDescriptor
  algorithm: AKAZE
  size_per_sigma: 3.0
