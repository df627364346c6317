"""The controller that turns an EvalRun into Jobs and their results into status."""
