"""Our own eval types, with their rows, prompts and metrics."""
