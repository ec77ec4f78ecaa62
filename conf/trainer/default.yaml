accelerator: auto
devices: 1
strategy: auto
gradient_clip_val: 1.0
log_every_n_steps: 10
enable_progress_bar: true
