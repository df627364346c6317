"""The vllm engine: vLLM schedules and computes; tokens, sums and stops are ours, as with torch."""
