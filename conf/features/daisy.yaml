detector: dog
describe:
  _target_: dotmo.features.opencv.OpenCvDescriptor
  algorithm: DAISY
  use_orientation: true
  norm: 102
