"""OpenAI's Responses API, as a translation of chat completions. All else knows only those."""

from typing import Any

from pydantic import BaseModel, JsonValue

Json = dict[str, Any]
ROUTE = "/responses"
LEAST_OUTPUT_TOKENS = 16
_INCOMPLETE = {"max_output_tokens": "length", "reasoning_deadline_exceeded": "length"}


def request(chat: Json) -> Json:
    """Fields that it does not know pass as they are, so that engineArgs can use this API's own."""
    body = {"store": False, **chat}
    body["input"] = [item for message in body.pop("messages") for item in _items(message)]
    if limit := body.pop("max_tokens", None) or body.pop("max_completion_tokens", None):
        body["max_output_tokens"] = max(limit, LEAST_OUTPUT_TOKENS)
    if "tools" in body:
        body["tools"] = [_tool(tool) for tool in body["tools"]]
    if "tool_choice" in body:
        body["tool_choice"] = _flat(body["tool_choice"])
    for name, parent, child in (
        ("reasoning_effort", "reasoning", "effort"),
        ("verbosity", "text", "verbosity"),
        ("response_format", "text", "format"),
    ):
        if name in body:
            body[parent] = (body.get(parent) or {}) | {child: _flat(body.pop(name))}
    return body


def _flat(value: Any) -> Any:
    """Chat nests the fields of a thing under the name of its type."""
    if not isinstance(value, dict) or not isinstance(value.get(str(value.get("type"))), dict):
        return value
    return {"type": value["type"], **value[value["type"]]}


def _tool(tool: Json) -> Any:
    # Here a function is strict unless told otherwise, which would make its optional parameters required.
    return {"parameters": None, "strict": False} | _flat(tool) if "function" in tool else tool


def _items(message: Json) -> list[Json]:
    role, content = message["role"], message.get("content") or ""
    if role == "tool":
        output = _content(content)
        return [{"type": "function_call_output", "call_id": message.get("tool_call_id"), "output": output}]
    if role != "assistant":
        return [{"role": role, "content": _content(content)}]
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    calls = message.get("tool_calls") or []
    said = [{"role": role, "content": text}] if text or not calls else []
    items = list[Json]()
    for call in calls:
        carried = (call.get("extra_content") or {}).get("openai") or {}
        phase = {"phase": carried["phase"]} if "phase" in carried else {}
        items += [*carried.get("reasoning", ()), *(each | phase for each in said)]
        items.append({"type": "function_call", "call_id": call.get("id"), **call["function"]})
        said = []
    return items + said


def _content(content: str | list[Json]) -> str | list[Json]:
    return content if isinstance(content, str) else list(map(_part, content))


def _part(part: Json) -> Json:
    if part.get("type") == "image_url":
        image = part["image_url"]
        image = {"url": image} if isinstance(image, str) else image
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto"}
    return {"type": "input_text", "text": part["text"]} if part.get("type") == "text" else part


class _Part(BaseModel):
    type: str
    text: str = ""
    refusal: str = ""


class _Item(BaseModel):
    type: str
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: JsonValue = None


class _Details(BaseModel):
    reason: str | None = None


class _Response(BaseModel):
    status: str | None = None
    incomplete_details: _Details | None = None
    output: list[_Item]


def as_completion(body: Json) -> Json:
    """Raises a ValidationError for another shape."""
    response = _Response.model_validate(body)
    messages = [item for item in response.output if item.type == "message"]
    thoughts = [item for item in response.output if item.type == "reasoning"]
    # What the model says on the way to its answer is not scored.
    final = [item for item in messages if item.phase != "commentary"] or messages
    parts = [part for item in final for part in item.content or ()]
    message = {
        "content": "".join(part.text for part in parts if part.type == "output_text"),
        "refusal": "".join(part.refusal for part in parts),
        "reasoning": "\n\n".join(
            part.text for item in thoughts for part in item.content or item.summary or ()
        ),
        "tool_calls": _calls(response.output),
    }
    choice = {"message": message, "finish_reason": _finish(response)}
    return {"choices": [choice], "usage": body.get("usage"), "model": body.get("model")}


def _finish(response: _Response) -> str | None:
    if response.status == "completed":
        return "length" if any(item.status == "incomplete" for item in response.output) else "stop"
    if response.status == "incomplete":
        reason = response.incomplete_details.reason if response.incomplete_details else None
        return (
            reason if reason == "content_filter" else _INCOMPLETE.get(reason or "", f"incomplete: {reason}")
        )
    return response.status and ("error" if response.status == "failed" else f"status {response.status}")


def _calls(output: list[_Item]) -> list[Json]:
    """The server keeps nothing, so each call carries the reasoning that led to it, for the next turn."""
    calls, carried = list[Json](), Json()
    for item in output:
        if item.type == "reasoning" and item.encrypted_content:
            summary = [{"type": part.type, "text": part.text} for part in item.summary or ()]
            kept = item.model_dump(include={"type", "id", "encrypted_content"}) | {"summary": summary}
            carried.setdefault("reasoning", []).append(kept)
        elif item.type == "message" and item.phase:
            carried["phase"] = item.phase
        elif item.type == "function_call":
            function = {"name": item.name, "arguments": item.arguments}
            extra = {"openai": carried} if carried else None
            calls.append({"id": item.call_id, "function": function, "extra_content": extra})
            carried = {}
    return calls
