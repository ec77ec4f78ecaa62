quadruplet:
  weight: 1.0
  loss:
    _target_: dotmo.training.objectives.detector_losses.quadruplet
    _partial_: true
