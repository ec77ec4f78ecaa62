contrastive:
  weight: 1.0
  loss:
    _target_: dotmo.training.objectives.descriptor_losses.contrastive
    _partial_: true
