defaults:
  - pyramid
  - _self_

tune:
  learning_rate: 0.004
  keypoints: 500
  augment: 0.4
  pairs:
    zooms: [0.6, 1.2]
    size_ratios: [1.2, 1.5]
    slant: 1.15
    wide_share: 0.1
    same_light_share: 0.1
    blank_share: 0.1
    noise: 0.06
    megapixels: [0.15, 0.8]
    survey_share: 0.0
