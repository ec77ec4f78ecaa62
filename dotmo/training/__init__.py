"""Training: pair sampling, losses, the SVR, Lightning modules, validation and pruning."""
