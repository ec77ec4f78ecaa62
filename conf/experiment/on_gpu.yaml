# @package _global_
# Batches that keep one GPU busy.
guidance:
  tune:
    batch_size: 16
    workers: 14
    cuda_graph: true
trainer:
  precision: bf16-mixed
