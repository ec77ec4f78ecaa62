kind: mantiuk
factor: 0.1
tolerance: 0.001
iterations: 2000
white_quantile: 0.98
gamma: 3.0
