kind: chiu
k: 2.5
sigma: 8.0
white_quantile: 0.999
gamma: 1.5
