"""What can be said of a conversation's later turns before the first is answered."""

import json

from evalrun.core.requests import ConversationRequest, EpisodeRequest, GenerationRequest, Message, Request
from evalrun.tasks.prompts import conversation, dialogue

BYTES_A_TOKEN = 4


def is_open_ended(request: Request) -> bool:
    """An agent, or a harness's solver, decides how long it goes on."""
    if isinstance(request, ConversationRequest):
        return request.driver != dialogue.DRIVER
    return isinstance(request, EpisodeRequest)


def longest_reply(request: GenerationRequest) -> str:
    return "x" * (BYTES_A_TOKEN * request.output_limit)


def longest_prompts(request: ConversationRequest) -> list[list[Message]]:
    """Of each of a dialogue's turns."""
    assert isinstance(request.prompt, list)
    prompts, reply = [request.prompt], conversation.turn("assistant", longest_reply(request))
    for text in json.loads(request.script)["later"]:
        prompts.append([*prompts[-1], reply, conversation.turn("user", text)])
    return prompts
