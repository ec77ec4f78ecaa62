detector: dog
describe:
  _target_: dotmo.features.surf.describe_surf
  _partial_: true
