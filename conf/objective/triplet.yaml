triplet:
  weight: 1.0
  loss:
    _target_: dotmo.training.objectives.descriptor_losses.triplet
    _partial_: true
