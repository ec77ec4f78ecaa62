spread_out:
  weight: 1.0
  loss:
    _target_: dotmo.training.objectives.descriptor_losses.spread_out
    _partial_: true
