orientation:
  weight: 1.0
  loss:
    _target_: dotmo.training.objectives.detector_losses.orientation
    _partial_: true
