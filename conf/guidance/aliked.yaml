defaults:
  - pyramid
  - _self_

tune:
  learning_rate: 0.003
  keypoints: 640
  augment: 0.4
  pairs:
    zooms: [0.4, 1.0]
    size_ratios: [1.2, 2.5]
    slant: 1.6
    wide_share: 0.6
    same_light_share: 0.25
    blank_share: 0.1
    noise: 0.06
    megapixels: [0.4, 1.8]
    survey_share: 0.0
