"""Reading answers out of replies and comparing them. Pure functions; see docs/reference/answers.md."""
