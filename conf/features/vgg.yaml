detector: dog
describe:
  _target_: dotmo.features.opencv.OpenCvDescriptor
  algorithm: VGG
  scale_factor: 6.75
