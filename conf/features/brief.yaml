detector: fast
describe:
  _target_: dotmo.features.opencv.OpenCvDescriptor
  algorithm: BriefDescriptorExtractor
