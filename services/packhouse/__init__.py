"""What people and pipelines talk to: the command line, the client and the API."""
