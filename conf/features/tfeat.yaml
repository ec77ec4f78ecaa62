detector: dog
describe:
  _target_: dotmo.features.patch_descriptors.learned_patch
  _partial_: true
  network: TFeat
