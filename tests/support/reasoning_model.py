"""One of OpenAI's reasoning models, with the refusals that its users report, held to the package's types."""

from tests.support import openai_types
from tests.support.endpoint import chat, error, response

NO_TOOLS = (
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
NO_CHAT = "This model is only supported in v1/responses and not in v1/chat/completions."
OUT_OF_TOKENS = error(
    400,
    "Could not finish the message because max_tokens or model output limit was reached. "
    "Please try again with higher max_tokens.",
    type="invalid_request_error",
)


def said(text, phase="final_answer"):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    fields = {"id": "msg_1", "role": "assistant", "status": "completed", "phase": phase}
    return {"type": "message", "content": content, **fields}


def thought(secret="c2VjcmV0"):
    summary = [{"type": "summary_text", "text": "Hm."}]
    return {"type": "reasoning", "id": f"rs_{secret}", "summary": summary, "encrypted_content": secret}


def called(name, arguments, call_id="call_1"):
    return {"type": "function_call", "id": "fc_1", "call_id": call_id, "name": name, "arguments": arguments}


def reasoning_model(answer, thinking_tokens=8, has_chat=True):
    """A handler. `answer` maps a request to a text, or for /responses also to output items."""

    def handler(request):
        reply = _refusal(request, has_chat)
        if reply is None:
            openai_types.check_request(request.path, request.body)
            reply = _reply(request, answer(request), thinking_tokens)
            openai_types.check_reply(request.path, reply.body)
        return reply

    return handler


def _refusal(request, has_chat):
    body, is_chat = request.body, "messages" in request.body
    if is_chat and not has_chat:
        return error(404, NO_CHAT, param="model")
    if unknown := openai_types.unknown_fields(request.path, body):
        return error(400, f"Unknown parameter: '{unknown[0]}'.", param=unknown[0], code="unknown_parameter")
    for name in ("max_tokens", "temperature", "top_p", "presence_penalty", "frequency_penalty"):
        if name in body:
            return error(
                400, f"Unsupported parameter: '{name}' is not supported with this model.", param=name
            )
    if is_chat and "tools" in body:
        return error(400, NO_TOOLS, param="reasoning_effort")
    if body.get("max_output_tokens", 16) < 16:
        return error(400, "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16")
    return None


def _reply(request, answer, thinking):
    limit = request.body.get("max_completion_tokens") or request.body.get("max_output_tokens") or 10**6
    is_cut, used = thinking + 5 > limit, min(limit, thinking + 5)
    if "input" in request.body:
        items = [thought(), said(answer)] if isinstance(answer, str) else answer
        return response(
            [thought()] if is_cut else items,
            "max_output_tokens" if is_cut else None,
            used,
            min(limit, thinking),
        )
    reply = chat("" if is_cut else answer, "length" if is_cut else "stop", output_tokens=used)
    reply.body["usage"]["completion_tokens_details"] = {"reasoning_tokens": min(limit, thinking)}
    return reply
