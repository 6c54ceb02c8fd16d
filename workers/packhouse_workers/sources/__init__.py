"""Where models come from. `hub` runs in the parent; the rest runs a model's code, in a child."""
