"""End-to-end tests. Start them with e2e/run."""
