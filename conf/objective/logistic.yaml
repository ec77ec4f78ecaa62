logistic:
  weight: 1.0
  loss:
    _target_: dotmo.training.objectives.descriptor_losses.logistic
    _partial_: true
