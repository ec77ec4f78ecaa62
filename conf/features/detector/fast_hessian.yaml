detect:
  _target_: dotmo.features.surf.detect_fast_hessian
  _partial_: true
  threshold: 2.0
stock_response: 100 # The default of OpenCV's SURF.
