"""Speed, memory and agreement, measured outside the tests. docs/evidence/performance.md has the figures."""
