detector: kaze
describe:
  _target_: dotmo.features.opencv.OpenCvDescriptor
  algorithm: KAZE
