detect:
  _target_: dotmo.features.learned.detect_keynet
  _partial_: true
  network: KeyNet
  max_keypoints: 2048 # kornia's default
refine:
  - _target_: dotmo.features.learned.estimate_affnet_shapes
    _partial_: true
    network: AffNet
  - _target_: dotmo.features.learned.assign_orinet_orientations
    _partial_: true
    network: OriNet
