"""The files that an execution leaves for its users."""
