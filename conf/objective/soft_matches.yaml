soft_matches:
  weight: 1.0
  counts_keypoints: true
  loss:
    _target_: dotmo.training.objectives.soft_matches.SoftMatches
    strongest: 500
    score_weight: 1.0
    stock_weight: 0.8
    sharp_weight: 2.0
    sharp_px: 1.0
    noise_weight: 1.0
    exponent: 0.75
    count_scale: 10.0 # The loss is nearly linear below this number of matches per pair.
