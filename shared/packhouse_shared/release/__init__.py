"""What the server and the light client agree on about releases: policies, pinned models and verdicts."""
