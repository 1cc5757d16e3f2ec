"""An lm-evaluation-harness model, named `lamda`, that tokenizes and cuts requests as the harness's `hf` does.

`python -m lamda_jax.harness` is the harness's own command line with this model registered.
"""

import collections
import itertools
import json
import logging
import sys
from typing import Any

from tqdm import tqdm

from lamda_jax.data.tokenizer import Message, scoring_last
from lamda_jax.errors import InputError, RunError, exit_code
from lamda_jax.inference.score import score
from lamda_jax.language_model import LanguageModel, load
from lamda_jax.model.sharding import MeshShape

try:
    from lm_eval.__main__ import cli_evaluate
    from lm_eval.api.instance import Instance
    from lm_eval.api.model import TemplateLM
    from lm_eval.api.registry import register_model
    from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
    from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}. The harness needs the extra eval: pip install 'lamda-jax[eval]'") from None

# The harness's own defaults.
_MAX_LENGTH, _MAX_NEW_TOKENS = 2048, 256
_DECODING = {"temperature": "temperature", "top_k": "top_k", "top_p": "top_p", "num_beams": "beams"}
_LOADING = {"dtype", "cache_tokens", "vocab", "activation"}
_DIALOG = "<|lamda-jax dialog|>"

logger = logging.getLogger(__name__)


@register_model("lamda")
class HarnessModel(TemplateLM):
    def __init__(
        self,
        pretrained: str | LanguageModel,
        *,
        max_length: int | None = None,
        seed: int = 0,
        fsdp: int = 1,
        tensor: int = 1,
        batch_size: object = None,
        max_batch_size: object = None,
        device: object = None,
        trust_remote_code: object = None,
        **options: Any,
    ) -> None:
        """`options` go to `load`. The harness sends the four arguments before them, which the engine has no use for."""
        super().__init__()
        if unknown := sorted(options.keys() - _LOADING):
            raise InputError(f"The model arguments set {', '.join(unknown)}, which lamda-jax does not have.")
        if not isinstance(pretrained, LanguageModel):
            pretrained = load(str(pretrained), mesh=MeshShape(fsdp=fsdp, tensor=tensor), **options)
        if pretrained.tokenizer is None:
            raise InputError("The harness reads text, and this model has no vocabulary. Name one with vocab=FILE.")
        self.model, self.seed, self._tokenizer, engine = pretrained, seed, pretrained.tokenizer, pretrained.engine
        self.max_length = max_length or (engine.max_length if engine.config.max_length else _MAX_LENGTH)
        if not 1 < self.max_length <= engine.max_length:
            raise InputError(f"max_length must be from 2 to this model's {engine.max_length:,}, not {max_length}.")
        self._start = self._tokenizer.encode_prompt("a")[: -len(self._tokenizer.encode("a"))]

    @property
    def eot_token_id(self) -> int:
        return self._tokenizer.end_id

    @property
    def prefix_token_id(self) -> int:
        return self._tokenizer.start_id

    @property
    def tokenizer_name(self) -> str:
        return f"lamda-{self._tokenizer.fingerprint[:16]}"

    def apply_chat_template(self, chat_history: list[Any], add_generation_prompt: bool = True) -> str:
        """The messages in JSON, since no text spells a control token; then the text that the reply goes on from."""
        messages, begun = (
            (chat_history, "") if add_generation_prompt else (chat_history[:-1], chat_history[-1]["content"])
        )
        return _DIALOG + json.dumps(messages, ensure_ascii=False) + self._open_dialog(messages)[1] + begun

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        if not string.startswith(_DIALOG):
            return self._start * (add_special_tokens is not False) + self._tokenizer.encode(string)
        messages, end = json.JSONDecoder().raw_decode(string, len(_DIALOG))
        going_on = self._tokenizer.encode_pair("a", string[end:])  # After any prompt, text gets no dummy space.
        return self._open_dialog(messages)[0] + list(itertools.compress(*going_on))

    def _open_dialog(self, messages: list[Message]) -> tuple[list[int], str]:
        """The tokens, and apart from them any white space at their end, which the harness scores with the answer."""
        tokens, space = self._tokenizer.encode_dialog(messages, open_reply=True).tokens, ""
        while (text := self._tokenizer.decode(tokens[-1:])).isspace():
            tokens, space = tokens[:-1], text + space
        return tokens, space

    def _loglikelihood_tokens(
        self, requests: list[tuple[Any, list[int], list[int]]], disable_tqdm: bool = False, **_: Any
    ) -> list[tuple[float, bool]]:
        if (longest := max((len(answer) for *_, answer in requests), default=0)) > self.max_length:
            raise InputError(f"An answer has {longest:,} tokens, and max_length is {self.max_length:,}.")
        # The last token is scored and not read, so it takes no position.
        contexts = self._cut([(context, self.max_length + 1 - len(answer)) for _, context, answer in requests])
        examples = [scoring_last(context, request[2]) for context, request in zip(contexts, requests, strict=True)]
        with tqdm(total=len(examples), desc="Scoring", disable=disable_tqdm) as bar:
            return [(one.logprob, one.is_greedy) for one in score(self.model.engine, examples, bar.update)]

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> list[float]:
        windows: list[Any] = [
            (index, *make_disjoint_window(window))
            for index, request in enumerate(requests)
            for window in get_rolling_token_windows(
                self.tok_encode(request.args[0]), self.prefix_token_id, self.max_length, context_len=1
            )
        ]
        totals = [0.0] * len(requests)
        for (index, *_), (logprob, _) in zip(windows, self._loglikelihood_tokens(windows, disable_tqdm), strict=True):
            totals[index] += logprob
        return totals

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        alike, texts = collections.defaultdict(list), [""] * len(requests)
        for index, request in enumerate(requests):
            alike[repr(request.args[1])].append(index)
        with tqdm(total=len(requests), desc="Generating", disable=disable_tqdm) as bar:
            for indices in alike.values():
                decoding = self._decoding(requests[indices[0]].args[1])
                room = self.max_length - decoding["max_new_tokens"]
                prompts = self._cut([(self.tok_encode(requests[index].args[0]), room) for index in indices])
                outputs = self.model.generate_each([{"tokens": prompt} for prompt in prompts], **decoding)
                for index, (output,) in zip(indices, outputs, strict=True):
                    # Decoded apart from its prompt, which drops a leading space where `hf` drops it.
                    text = self._tokenizer.decode(output.tokens)
                    texts[index] = postprocess_generated_text(text, decoding["stop"], think_end_token=None)
                    self.cache_hook.add_partial("generate_until", requests[index].args, texts[index])
                    bar.update()
        return texts

    def _decoding(self, generation_kwargs: dict[str, Any]) -> dict[str, Any]:
        given: dict[str, Any] = dict(normalize_gen_kwargs(generation_kwargs, _MAX_NEW_TOKENS))
        stop, most, sampling = given.pop("until"), given.pop("max_gen_toks"), given.pop("do_sample")
        if unknown := sorted(given.keys() - _DECODING):
            raise InputError(f"The task's generation_kwargs set {', '.join(unknown)}, which lamda-jax does not have.")
        if sampling and given.get("num_beams", 1) > 1:
            raise InputError("The task's generation_kwargs set do_sample with num_beams, and beams do not sample here.")
        if most >= self.max_length:
            raise InputError(f"max_gen_toks={most} leaves no room for a prompt in max_length={self.max_length}.")
        if given.get("top_k") in (0, -1):  # How transformers and vLLM spell no limit.
            del given["top_k"]
        chosen = {_DECODING[name]: value for name, value in given.items() if sampling or name == "num_beams"}
        return chosen | {
            "greedy": not sampling,
            "max_new_tokens": most,
            "stop": [*filter(None, stop)],
            "seed": self.seed,
        }

    def _cut(self, contexts: list[tuple[list[int], int]]) -> list[list[int]]:
        """The end of each context that fits its room."""
        if count := sum(len(context) > room for context, room in contexts):
            logger.warning(
                f"{count:,} of {len(contexts):,} requests do not fit max_length={self.max_length:,}, "
                "and lose their beginnings."
            )
        return [context[-room:] or [self.prefix_token_id] for context, room in contexts]


def main() -> int:
    try:
        cli_evaluate()
    except (InputError, RunError) as error:
        print(f"lamda: {error}", file=sys.stderr)
        return exit_code(error)
    return 0


if __name__ == "__main__":
    sys.exit(main())
