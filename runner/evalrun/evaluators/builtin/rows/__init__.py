"""From a dataset to the rows of an eval type."""
