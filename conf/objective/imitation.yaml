imitation:
  weight: 1.0
  counts_keypoints: true # The teacher's spectrum needs no other pull.
  loss:
    _target_: dotmo.training.objectives.imitation.Imitation
    teacher: ${init} # A shipped name or a model file; null is the default.
