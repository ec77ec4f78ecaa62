detector: dog
describe:
  _target_: dotmo.features.opencv.OpenCvDescriptor
  algorithm: BRISK
  size_per_sigma: 6.0
