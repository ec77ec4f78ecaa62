"""The paper's training: key locations, θ targets for them, and the SVR with its cross-validation."""
