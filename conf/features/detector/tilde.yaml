detect:
  _target_: dotmo.features.tilde.detect_tilde
  _partial_: true
  size: 4.0
