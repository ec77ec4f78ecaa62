detect:
  _target_: dotmo.features.detectors.detect_iidog
  _partial_: true
  threshold: 0.002
stock_response: 0.01333333
