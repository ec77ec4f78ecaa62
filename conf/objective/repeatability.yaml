repeatability:
  weight: 1.0
  loss:
    _target_: dotmo.training.objectives.detector_losses.repeatability
    _partial_: true
