"""From a row to its episodes. The table is pinned by a copy beside the plan, named for its content."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.hashing import digest
from evalrun.core.requests import ConversationRequest, Request
from evalrun.evaluators.builtin import request_kinds
from evalrun.evaluators.builtin.data_analysis import actions, agent, instructions
from evalrun.evaluators.builtin.prompter import Prompter
from evalrun.evaluators.builtin.rows.examples import Examples
from evalrun.models.pinning import PinnedModel
from evalrun.sandbox.monitor import MAX_FOLDER_BYTES
from evalrun.storage import NotFound, Storage, uris
from evalrun.tasks.prompts import thinking
from evalrun.tasks.prompts.conversation import turn
from evalrun.tasks.rows.row import Row
from evalrun_api.agent import Agent
from evalrun_api.evaluator import Evaluator

MAX_TABLE_BYTES = MAX_FOLDER_BYTES // 2


class Tables:
    def __init__(self, storage: Storage, evaluator: Evaluator, plan_folder: Path) -> None:
        self._storage, self._plan_folder = storage, plan_folder
        self._folder = evaluator.dataset.files or uris.parent(evaluator.dataset.uri)
        self.hashes: dict[str, str] = {}

    def pin(self, name: str) -> str:
        if name not in self.hashes:
            content = self._read(name)
            self.hashes[name] = hashlib.sha256(content).hexdigest()
            (self._plan_folder / agent.table_file(self.hashes[name])).write_bytes(content)
        return self.hashes[name]

    def _read(self, name: str) -> bytes:
        is_web = uris.scheme(self._folder) in ("http", "https")
        path, uri = PurePosixPath(name), uris.join(self._folder, quote(name) if is_web else name)
        if path.is_absolute() or ".." in path.parts or uris.scheme(name) or not name.isprintable():
            raise InvalidRow("invalid_file", f"file must be a name within dataset.files, not {name!r:.80}")
        try:
            with self._storage.local_copy(uri) as copy:
                if copy.stat().st_size > MAX_TABLE_BYTES:
                    raise InvalidRow("table_too_large", f"{name} is larger than {MAX_TABLE_BYTES >> 20} MiB")
                return copy.read_bytes()
        except NotFound as error:
            advice = "name the tables' folder in dataset.files"
            raise InvalidRow("table_not_found", f"there is no table {uris.shown(uri)}; {advice}") from error


class EpisodePrompter(Prompter):
    def __init__(self, evaluator: Evaluator, model: PinnedModel, examples: Examples, tables: Tables) -> None:
        super().__init__(evaluator, model, examples, request_kinds.GENERATE)
        self._agent, self._tables = evaluator.agent or Agent(), tables
        self._template_hash = digest(model.template.model_dump()) if model.template else ""
        if evaluator.code_execution.device == "remote":
            message = "codeExecution.device remote keeps no state between steps. Use sandbox for an agent."
            raise InvalidInput(message, "InvalidSpec")
        # A model that could not be pinned has no key, and is reported for that.
        if self._agent.protocol == "tools" and model.key and not _knows_tools(model):
            raise InvalidInput(
                "agent.protocol is tools, but the model has no chat template that shows it tools. "
                "Set agent.protocol to text, or name such a template in model.chatTemplateUri.",
                "InvalidSpec",
            )

    def requests(self, row: Row) -> list[Request]:
        samples = [self._episode(row, sample) for sample in range(self._generation.samples)]
        assert isinstance(samples[0].prompt, list)
        # The chat template may refuse it.
        agent.next_turn(samples[0], self._agent.protocol, self._model, samples[0].prompt)
        return [*samples]

    def _episode(self, row: Row, sample: int) -> ConversationRequest:
        *earlier, task = self._messages(row)
        settings, limits, protocol = self._generation, self._evaluator.code_execution, self._agent.protocol
        stops = [*([f"\n{instructions.OBSERVATION}"] if protocol == "text" else []), *settings.stop]
        file, seconds = row.keys["file"], float(limits.timeout_seconds)
        script = agent.Settings(
            protocol, self._agent.max_steps, file, self._tables.pin(file), seconds, limits.memory_mb
        )
        return ConversationRequest(
            prompt=[*earlier, turn("user", f"{instructions.INSTRUCTIONS[protocol]}\n\n{task['content']}")],
            max_tokens=settings.max_tokens,
            temperature=float(settings.temperature),
            top_p=float(settings.top_p),
            **settings.optional_sampling,
            stop=tuple(stops),
            seed=settings.seed,
            sample=sample,
            templated=self._model.template is not None,
            thinking_tokens=settings.thinking_tokens or 0,
            # Its later turns may fill the window.
            decoding=thinking.decoding_version(self._model, task["content"], stops, self._model.window or 0),
            driver=agent.driver_name(agent.is_confined(self._evaluator)),
            script=json.dumps(asdict(script)),
            setting=self._template_hash,
            runs_commands=True,
        )


def _knows_tools(model: PinnedModel) -> bool:
    if model.sends_messages or not model.template:
        return model.sends_messages
    try:
        return actions.TOOL in model.template.render([turn("user", "Hello.")], instructions.TOOLS)
    except InvalidRow:
        return False
