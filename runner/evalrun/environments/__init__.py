"""Where the commands of a conversation run."""
