detector: dog
describe:
  _target_: dotmo.features.learned.describe_with_network
  _partial_: true
  network: HardNet
