"""Training pairs: batches of two warped crops of one scene."""
