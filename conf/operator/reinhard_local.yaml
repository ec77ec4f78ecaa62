kind: reinhard_local
key: 1.2
sharpening: 8.0
threshold: 0.05
white_quantile: 0.999
gamma: 2.2
