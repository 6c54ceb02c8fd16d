"""What services and workers agree on."""
