kind: reinhard
key: 0.5
white_quantile: 0.95
gamma: 2.2
