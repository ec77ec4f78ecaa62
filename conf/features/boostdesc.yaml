detector: dog
describe:
  _target_: dotmo.features.opencv.OpenCvDescriptor
  algorithm: BoostDesc
  scale_factor: 6.75
