detector: dog
describe:
  _target_: dotmo.features.patch_descriptors.describe_dsp_sift
  _partial_: true
