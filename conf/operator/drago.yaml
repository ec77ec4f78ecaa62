kind: drago
bias: 0.85
white_quantile: 0.95
gamma: 1.5
