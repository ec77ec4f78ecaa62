detector: dog
describe:
  _target_: dotmo.features.patch_descriptors.describe_gradients
  _partial_: true
pca: 36
