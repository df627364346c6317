"""A model at work on a table: it writes code, reads the output, and goes on until it has an answer."""
