"""LLM evaluation: the stages, engines, metrics and command line."""
