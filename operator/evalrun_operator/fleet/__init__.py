"""The controller of EvalFleets. It makes EvalRuns and scanner Jobs, and reads no storage itself."""
