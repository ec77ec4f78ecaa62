extract:
  _target_: dotmo.features.learned.extract_disk
  _partial_: true
  network: DISK
stock_response: 0.0 # Its scores are logits.
match:
  _target_: dotmo.features.learned.match_lightglue
  _partial_: true
  network: LightGlue
