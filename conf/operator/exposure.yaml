kind: exposure
white_quantile: 0.98
gamma: 2.2
