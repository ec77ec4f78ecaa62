root: null # One directory per scene; null is the bundled samples.
scenes: [] # Names under the root; empty is all.
rendered: null # A second root.
rendered_share: 0.3 # The fraction of aligned pairs that come from it.
photos: null # Single photographs, which tuning relights and uses as albedo.
photo_share: 0.3
held_out: 0.25 # The last scenes of the root validate. If that is none, some frames of each scene do.
validation: [] # Or name the scenes that validate,
validation_root: null # or give a root of scenes that only validate.
weights: {} # Name pattern -> how often tuning draws those scenes, against 1 for the rest.
frames: 8 # Per scene of aligned frames, at most.
views: 100 # Per scene of unaligned views, at most: the first by name.
validation_frames: 3
longest_side: 1024
cache: outputs/cache # COLMAP models and flows of unaligned views.
