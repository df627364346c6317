"""Random faults in running evaluations."""
