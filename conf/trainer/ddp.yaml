defaults:
  - default

devices: 2
strategy: ddp
