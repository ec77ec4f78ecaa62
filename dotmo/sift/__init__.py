"""SIFT with every yes-or-no decision softened, so that a count of matches has a gradient.

In SIFT's own order: `space`, `detect`, `keep`, `describe`, `match`; `extractor` runs the first four. Shapes depend
on the settings only and no value is read back, so a GPU never waits. `cpu_kernels` speeds up two steps on the CPU.
"""
