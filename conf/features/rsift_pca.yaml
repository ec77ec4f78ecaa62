detector: dog
describe:
  _target_: dotmo.features.opencv.OpenCvDescriptor
  algorithm: SIFT
power: 0.5
pca: 80
pca_power: 0.5
