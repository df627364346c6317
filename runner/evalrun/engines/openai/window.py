"""Whether the model saw all of its prompt."""

from evalrun.core.requests import Failure, GenerationRequest, Outcome, Request

# Ollama halves a prompt that passes its window, which has at least 2,048 tokens.
_LEAST_CUT_TOKENS = 1000
_MOST_WORDS_A_TOKEN = 1.25


def checked(request: Request, outcome: Outcome, window: int | None) -> Outcome:
    if isinstance(outcome, Failure):
        return outcome
    tokens = outcome.prompt_tokens
    if window and tokens > window:
        return Failure("prompt_too_long", f"the prompt has {tokens} tokens, and maxModelLen is {window}")
    if not isinstance(request, GenerationRequest) or tokens < _LEAST_CUT_TOKENS:
        return outcome
    if (words := _words(request)) > _MOST_WORDS_A_TOKEN * tokens:
        message = (
            f"the server read only {tokens} tokens of {words} words, so it cut the prompt; raise its window"
        )
        return Failure("prompt_too_long", message)
    return outcome


def _words(request: GenerationRequest) -> int:
    if isinstance(request.prompt, str):
        return len(request.prompt.split())
    # A chat template may leave out the thinking in earlier replies.
    contents = [each.get("content") or "" for each in request.prompt if each.get("role") != "assistant"]
    texts = (
        each if isinstance(each, str) else " ".join(p.get("text", "") for p in each) for each in contents
    )
    return sum(len(text.split()) for text in texts)
