"""The models that the runner and the operator share: spec, status, summary and pod reports."""
