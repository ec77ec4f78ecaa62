detect:
  _target_: dotmo.features.learned.keynet
  _partial_: true
  network: KeyNet
  keypoints: 2048 # kornia's default
refine:
  - _target_: dotmo.features.learned.orinet
    _partial_: true
    network: OriNet
