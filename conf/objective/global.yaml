global:
  weight: 1.0
  loss:
    _target_: dotmo.training.objectives.descriptor_losses.global_statistics
    _partial_: true
