extract:
  _target_: dotmo.features.learned.extract_aliked
  _partial_: true
  network: ALIKED
stock_response: 0.2
