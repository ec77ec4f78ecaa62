detect:
  _target_: dotmo.features.detectors.detect_hessian
  _partial_: true
  threshold: 1.0e-05
refine:
  - _target_: dotmo.features.patches.adapt_shapes
    _partial_: true
    iterations: 2
stock_response: 0.000437 # (16/3 gray values)², as in Perd'och's hesaff.
