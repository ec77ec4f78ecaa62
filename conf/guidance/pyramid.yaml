defaults:
  - cnn
  - _self_

tune:
  batch_size: 2
  learning_rate: 0.005
  crop: 256
  keypoints: 2600
  augment: 0.2
  pairs:
    zooms: [0.25, 1.0]
    size_ratios: [1.2, 3.5]
    slant: 2.0
    wide_share: 0.8
    same_light_share: 0.45
    blank_share: 0.35
    noise: 0.02
    megapixels: [0.25, 2.0]
    survey_share: 0.35
    multi_view_share: 0.45
    relit_share: 0.3
