detect:
  _target_: dotmo.features.detectors.detect_susan
  _partial_: true
  threshold: 20 # The default of the authors' program.
  size: 4.0
relaxed:
  threshold: 8
stock_response: 1
