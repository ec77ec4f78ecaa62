detector: dog
describe:
  _target_: dotmo.features.opencv.OpenCvDescriptor
  algorithm: FREAK
  size_per_sigma: 3.5
