"""PyTorch Mobile: `.ptl` files for the lite interpreter."""
