# @package _global_
# The data of the shipped cnn and paper; give data.root and data.rendered. docs/model-card.md has the commands.
data:
  scenes: [basket, fresco, kiara, lion, relief, seascape]
  held_out: 0
  frames: 12
