detector: dog
describe:
  _target_: dotmo.features.histograms.describe_with_histograms
  _partial_: true
  compute_histograms:
    _target_: dotmo.features.histograms.compute_gloh
    _partial_: true
  patch_size: 32
  patch_radius: 7.5
pca: 128
