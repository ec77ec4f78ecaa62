detect:
  _target_: dotmo.features.detectors.detect_mser
  _partial_: true
  delta: 5
stock_size: 4.37 # The radius of OpenCV's smallest region, 60 pixels.
