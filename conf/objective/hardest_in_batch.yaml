hardest_in_batch:
  weight: 1.0
  loss:
    _target_: dotmo.training.objectives.descriptor_losses.hardest_in_batch
    _partial_: true
