"""A team's own metric, used by custom-metric.yaml."""


def is_brief(answer: str, row: dict[str, str]) -> bool:
    """`answer` is the reply without its thinking. `row` holds the row's columns and keys."""
    return len(answer.split()) <= len(row["question"].split())
