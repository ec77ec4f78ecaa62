# DoTMO as printed; docs/method.md lists what the paper leaves open.
kind: svr
log_domain: false
floor: 0.1
smoothing: 0.0
gain: 1.5
radius: 15
stride: 1
theta1: 6.0
theta2: 2.0
guidance:
  repaired: false
  theta1_range: [1.0, 10.0]
  theta2_range: [0.05, 4.0]
  frequencies: 256
