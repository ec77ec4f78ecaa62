detector: dog
describe:
  _target_: dotmo.features.opencv.OpenCvDescriptor
  algorithm: SIFT
hash: ldahash
