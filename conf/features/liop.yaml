detector: dog
describe:
  _target_: dotmo.features.histograms.describe_with_histograms
  _partial_: true
  compute_histograms:
    _target_: dotmo.features.histograms.compute_liop
    _partial_: true
  patch_size: 41
  patch_radius: 8.0
