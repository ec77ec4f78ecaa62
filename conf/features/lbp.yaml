detector: dog
describe:
  _target_: dotmo.features.histograms.describe_with_histograms
  _partial_: true
  compute_histograms:
    _target_: dotmo.features.histograms.compute_lbp
    _partial_: true
  patch_size: 36
  patch_radius: 7.0
power: 0.5
