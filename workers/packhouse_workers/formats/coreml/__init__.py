"""Core ML packages, as ML Programs."""
