"""The processes that compute queued runs, on this machine or on a cluster."""
