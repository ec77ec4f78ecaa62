"""Training losses. An objective is any callable from `MappedPairs` to a loss, with a file in `conf/objective/`."""
