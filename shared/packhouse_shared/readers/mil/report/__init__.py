"""What can be said of a Core ML model without running it."""
