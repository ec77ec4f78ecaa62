kind: log
floor: 0.1
white_quantile: 0.95
gamma: 1.0
