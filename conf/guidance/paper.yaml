targets:
  _target_: dotmo.training.svr.targets.TargetSettings
  samples: 600 # per scene
  tolerance: 2.0
  steps: 20
  step_size: 2.0
  epsilon: 1.0
  negatives: 0.0
  pull: 0.0
svr:
  _target_: dotmo.training.svr.solver.SvrSettings
  samples: 5000
  folds: 10
  steps: 40
  log2_costs: [-5, 0, 5, 10, 15]
  log2_epsilons: [-10, -5, -3, 0, 5]
  gammas: [0.125, 0.5, 2.0]
