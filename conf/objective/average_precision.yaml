average_precision:
  weight: 1.0
  loss:
    _target_: dotmo.training.objectives.descriptor_losses.average_precision
    _partial_: true
