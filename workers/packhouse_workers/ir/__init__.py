"""The graph that every stage works on, and the capture that it is saved in."""
