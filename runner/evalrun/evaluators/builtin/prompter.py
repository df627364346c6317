"""One evaluator's requests to one model."""

import re
from dataclasses import replace
from typing import Any

from evalrun.core import thinking_markers
from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.images import images_in, with_images
from evalrun.core.requests import LikelihoodRequest, Message, Request, RollingRequest
from evalrun.evaluators.builtin import dialogue, request_kinds
from evalrun.evaluators.builtin.request_kinds import RequestKind
from evalrun.evaluators.builtin.rows.examples import Examples, unusable
from evalrun.evaluators.builtin.types import EVAL_TYPES, tool_schemas
from evalrun.evaluators.builtin.types.base import QUESTION_BLOCK
from evalrun.evaluators.builtin.types.choices import LETTERS
from evalrun.models.pinning import PinnedModel
from evalrun.tasks import templates
from evalrun.tasks.prompts import conversation, endings, thinking, tools
from evalrun.tasks.prompts.conversation import turn
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator

_SHOWS_LETTERS = re.compile(r"choices|letters|\bA\b.*\bB\b", re.DOTALL)
_ANSWER_CUE = re.compile(r"\n(?:Answer|A): *\Z")

SYSTEM_FOLDED, CHOICES_ADDED = "system_in_user_turn", "choices_added"
THOUGHT_CLOSED, MAY_THINK = "empty_thought_added", "scored_before_thinking"
TOOLS_IN_WORDS, SERVER_TEMPLATE = "tools_in_system_turn", "endpoint_chat_template"
ASKED_IN_TURN = "asked_in_turn"
NOTES = {
    TOOLS_IN_WORDS: "the model has no chat template that shows tools, so a system message describes them",
    SERVER_TEMPLATE: "tools or images need the endpoint's own chat template, so the given one is not used",
    MAY_THINK: "choices are scored where this model may begin to think, since its template shows no empty "
    "thought. If it does think, turn that off in model.chatTemplateArgs, or use letter_acc",
    SYSTEM_FOLDED: "the chat template takes no system turn, so that text opens the first user turn",
    CHOICES_ADDED: "a letter is read, but prompt.template shows no choices, so they were added after it",
}


class Prompter:
    def __init__(
        self,
        evaluator: Evaluator,
        model: PinnedModel,
        examples: Examples,
        kind: RequestKind,
        reads_letters: bool = False,
    ) -> None:
        self._evaluator, self._model, self._examples, self._kind = evaluator, model, examples, kind
        self._type = EVAL_TYPES[evaluator.eval_type]
        self._template = evaluator.prompt.template or kind.template or self._type.template
        self._is_chat = model.template is not None or (
            model.sends_messages and kind is request_kinds.GENERATE
        )
        self._solved: dict[int, list[Message]] = {}
        self._generation = thinking.budgeted(evaluator, model)
        self._may_think = thinking.gets_budget(evaluator.generation, evaluator.definition)
        self.notes: set[str] = set()
        """What had to be changed in the latest row's prompt."""
        self.most_images = 0
        own = f"{evaluator.prompt.system or ''} {self._template}"
        self._may_lack_choices = reads_letters and not _SHOWS_LETTERS.search(own)
        self._restart = ""
        if kind is request_kinds.GENERATE and not self._generation.stop:
            self._end_where_the_template_restarts()

    def _end_where_the_template_restarts(self) -> None:
        """A chat model may restate the question, which a stop text could not tell from a new one."""
        if self._evaluator.prompt.template:
            restart = endings.Restart.of(self._template)
        elif "Question: " in self._template:
            restart = endings.DEFAULT
        else:
            return
        stops = [] if self._is_chat else restart.stops
        if not self._is_chat and (restart.is_led_by_the_row or not stops) and self._has_one_line_examples():
            stops.append("\n\n")
        self._generation = self._generation.model_copy(update={"stop": stops})
        self._restart = "" if stops else restart.pattern

    def _has_one_line_examples(self) -> bool:
        """Then the blank line that parts them ends an answer."""
        few_shot, examples = self._evaluator.prompt.few_shot, self._examples.all
        if not few_shot or not examples or self._type.name == "code":
            return False
        answers = (self._solved_turns(each)[-1]["content"] for each in examples)
        return "\n\n" not in few_shot.answer_separator and not any("\n" in each.strip() for each in answers)

    def requests(self, row: Row) -> list[Request]:
        if self._kind is request_kinds.WHOLE_TEXT:
            return [self._whole_text(row)]
        if not self._kind.candidates and not self._type.has_tools and len(dialogue.user_turns(row)[1]) > 1:
            return self._dialogues(row)
        messages, prompt = self._messages(row), self._evaluator.prompt
        images = images_in(messages)
        self.most_images = max(self.most_images, len(images))
        if self._kind.candidates:
            text = conversation.as_text(self._model, messages, prompt)
            context = thinking.before_answer(self._model, messages, text)
            if context != text:
                self.notes.add(THOUGHT_CLOSED)
            elif self._model.thinks and not thinking_markers.ends_closed(context):
                self.notes.add(MAY_THINK)
            templated = self._model.template is not None
            return [
                LikelihoodRequest(context, prompt.choice_delimiter + each, templated, images)
                for each in self._kind.candidates(row.keys)
            ]
        samples = range(self._generation.samples)
        offered = tool_schemas.as_sent(row.keys["tools"]) if self._type.has_tools else ()
        if self._model.engine_description.is_remote:
            self.notes |= {SERVER_TEMPLATE} if (offered or images) and self._model.template else set()
        elif offered and not tools.are_shown(self._model.template):
            self.notes.add(TOOLS_IN_WORDS)
        is_cued = prompt.template or str(messages[-1]["content"]).endswith("\nAnswer:")
        row.restart = self._restart if is_cued else ""
        row.is_continued_code = self._type.name == "code" and not self._is_chat
        return [
            conversation.generation_request(
                self._model, messages, self._generation, n, prompt, offered, may_think=self._may_think
            )
            for n in samples
        ]

    def _dialogues(self, row: Row) -> list[Request]:
        """The context comes with the first user turn."""
        history, (first, *others) = dialogue.user_turns(row)
        messages = self._messages(replace(row, keys=row.keys | {"history": history, "question": first}))
        if images_in(messages):
            raise InvalidRow("invalid_messages", "images need a row with one user turn after the last reply")
        later = [
            self._render(self._template, replace(row, keys=row.keys | {"question": each, "context": ""}))
            for each in others
        ]
        self.notes.add(ASKED_IN_TURN)
        settings, prompt = self._generation, self._evaluator.prompt
        return [
            dialogue.request(self._model, messages, later, settings, sample, prompt, self._may_think)
            for sample in range(settings.samples)
        ]

    def _whole_text(self, row: Row) -> Request:
        """The context is given, not scored."""
        if row.keys["context"]:
            return LikelihoodRequest(row.keys["context"], "\n" + row.keys["text"])
        return RollingRequest(row.keys["text"])

    def _messages(self, row: Row) -> list[Message]:
        history = row.keys.get("history", [])
        leading = [message for message in history[:1] if message["role"] == "system"]
        system = self._evaluator.prompt.system
        instructions = [self._render(system, row)] if system else []
        instructions += [message["content"] for message in leading]
        messages = [turn("system", "\n\n".join(instructions))] if any(instructions) else []
        template = self._model.template
        self.notes = {SYSTEM_FOLDED} if messages and template and not template.takes_system_turn else set()
        for example in self._examples.before(row):
            messages += self._solved_turns(example)
        return messages + self._question_turns(row, history[len(leading) :])

    def _question_turns(self, row: Row, history: list[Message]) -> list[Message]:
        if history and history[-1]["role"] == "tool" and not row.keys["question"]:
            if row.keys.get("images"):
                raise InvalidRow("invalid_messages", "images need messages that end with a user's turn")
            return history
        question = self._render(self._template, row)
        if not question.strip():
            raise InvalidRow("empty_question", "the prompt is empty")
        if self._may_lack_choices and not all(each.strip() in question for each in row.keys["choices"]):
            question = self._with_choices(question, row)
        if self._is_chat or self._type.has_tools or not history:
            # A model that could not be pinned has no key, and is reported for that.
            images = row.keys.get("images", ()) if self._model.key else ()
            return [*history, with_images(turn("user", question), images)]
        return [turn("user", f"{conversation.transcript(history)}\n\n{question}")]

    def _with_choices(self, question: str, row: Row) -> str:
        """A prompt that was written for likelihoods shows no choices, so no letter could be right."""
        self.notes.add(CHOICES_ADDED)
        ending = (self._kind.template or self._type.template).removeprefix(QUESTION_BLOCK)
        return f"{_ANSWER_CUE.sub('', question).rstrip()}\n{self._render(ending, row)}"

    def _solved_turns(self, example: Row) -> list[Message]:
        if id(example) not in self._solved:
            history = [message for message in example.keys.get("history", []) if message["role"] != "system"]
            try:
                turns = [*self._question_turns(example, history), turn("assistant", self._answer(example))]
            except InvalidRow as cause:
                raise unusable(example, cause.message) from cause
            self._solved[id(example)] = turns
        return self._solved[id(example)]

    def _answer(self, example: Row) -> str:
        few_shot = self._evaluator.prompt.few_shot
        if few_shot and few_shot.answer_template:
            return self._render(few_shot.answer_template, example)
        if answer := self._kind.answer or self._type.answer:
            return answer(example.keys)
        raise InvalidInput(f"{self._type.name} rows have no gold answer to show. Set fewShot.answerTemplate.")

    def _render(self, template: str, row: Row) -> str:
        variables: dict[str, Any] = {
            "row": row.columns,
            "is_chat": self._is_chat,
            "is_conversation": "history" in row.keys,
            "has_classes": self._evaluator.classes is not None,
        }
        if choices := row.keys.get("choices"):
            lettered = (f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices, strict=False))
            variables |= {"letters": LETTERS[: len(choices)], "lettered_choices": "\n".join(lettered)}
        is_default = template is self._template and not self._evaluator.prompt.template
        return templates.render(template, variables | ({} if is_default else row.columns) | row.keys)
