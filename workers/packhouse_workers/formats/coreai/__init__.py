"""Core AI: an .aimodel with a function for each method."""
