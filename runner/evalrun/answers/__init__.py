"""Reading answers out of replies and comparing them. Pure functions; docs/answers.md gives the rules."""
