"""The engine for any OpenAI-compatible endpoint, Azure included."""

from evalrun.engines.openai.engine import OpenAIEngine, check_likelihoods

__all__ = ["OpenAIEngine", "check_likelihoods"]
