"""Takes jobs from the database, under a lease, and stores what they make."""
