"""What does the work: loading, converting and verifying models."""
