kind: bandpass
floor: 0.1
smoothing: 1.0
sigma: 8.0
gain: 1.5
