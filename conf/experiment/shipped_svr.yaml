# @package _global_
# Give data.root, data.rendered and data.photos.
defaults:
  - shipped_data
  - _self_

data:
  longest_side: 1024
objective:
  soft_matches:
    loss: {score_weight: 0.7, stock_weight: 2.0, sharp_weight: 0.5, exponent: 1.0}
guidance:
  targets:
    samples: 120
  tune:
    steps: 12000
    validate_every: 1500
    keypoints: 1200
    augment: 0.2
    pairs:
      wide_share: 0.0
      same_light_share: 0.1
      noise: 0.03
      megapixels: [0.15, 0.7]
