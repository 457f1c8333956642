"""Questions that take many runs: sweeps, and the recommendation for a data set."""
