"""What answers requests, for each kind of model."""

import dataclasses
import logging
from collections.abc import Callable, Iterator
from typing import Self

from lamda_jax.dialog.agent import Agent
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.errors import InputError
from lamda_jax.inference.engine import Engine
from lamda_jax.language_model import LanguageModel
from lamda_jax.serving.agent_speaker import AgentSpeaker, trained_corrector
from lamda_jax.serving.answers import Piece
from lamda_jax.serving.chat import Speaker
from lamda_jax.serving.completions import Completions
from lamda_jax.serving.parameters import Completion
from lamda_jax.serving.scheduler import Job
from lamda_jax.serving.upstream import Upstream

logger = logging.getLogger(__name__)

Model = LanguageModel | Agent | Upstream


@dataclasses.dataclass(frozen=True)
class Backend:
    complete: Callable[[Completion, Job], Iterator[Piece]]
    speaker: Speaker | None
    engines: list[Engine]

    @classmethod
    def of(cls, model: Model) -> Self:
        if isinstance(model, LanguageModel):
            if model.tokenizer is None:
                raise InputError("Serving needs a vocabulary. Name one with --vocab.")
            if not model.tokenizer.has_dialog_format:
                logger.info("This model has no chat template and no turn marks, so only /v1/completions works.")
                return cls(Completions(model.engine, model.tokenizer), None, [model.engine])
            model = Agent(DialogModel.of(model))
        engines = [corrector.model.engine] if (corrector := trained_corrector(model.corrector)) else []
        if isinstance(model, Upstream):
            logger.info(f"Requests go to {model.client.url}, for at most {model.endpoint.max_calls:,} calls.")
            return cls(model.complete, model, engines)
        engine = model.model.engine
        return cls(Completions(engine, model.model.format.tokenizer), AgentSpeaker.of(model), [engine, *engines])

    def warm_up(self, job: Job) -> None:
        """Compiles what a short turn and a few completions need. It asks no tool and no endpoint."""
        if not isinstance(self.complete, Completions):
            return
        logger.info("Warming up.")
        for samples in (1, 2, 4, 8) if self.complete.context_tokens > 2 else ():
            list(self.complete(Completion(prompt=[samples], n=samples, max_tokens=2, seed=samples), job))
        if isinstance(self.speaker, AgentSpeaker):
            dataclasses.replace(self.speaker.agent, toolset=None, corrector=None, max_new_tokens=2).reply("Hello!")
