detector: orb
describe:
  _target_: dotmo.features.opencv.OpenCvDescriptor
  algorithm: ORB
  size_per_sigma: 15.0
