"""Hugging Face chat templates: rendered in a sandbox, with the assistant's replies located in the result."""

import datetime
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from lamda_jax.data.tokenizer import Message
from lamda_jax.errors import InputError

# What `tokenizer.mark_turns` does, as a template.
TURN_TEMPLATE = """\
{{- bos_token or eos_token -}}
{%- for message in messages -%}
  {%- if message.role not in ("system", "user", "assistant") -%}
    {{- raise_exception("A role must be system, user or assistant, not " ~ message.role) -}}
  {%- endif -%}
  {{- "<|" ~ message.role ~ "|>" -}}
  {%- if message.role == "assistant" -%}
    {%- generation -%}{{- message.content ~ "<|end_of_turn|>" -}}{%- endgeneration -%}
  {%- else -%}
    {{- message.content ~ "<|end_of_turn|>" -}}
  {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- "<|assistant|>" -}}{%- endif -%}
"""

# Llama 3.2's template prints today's date. Pinned, to the day that open-unlearning uses, ids never change.
TODAY = datetime.datetime(2025, 4, 10)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class ChatTemplate:
    def __init__(self, source: str, named_tokens: Mapping[str, str], stand_in: str) -> None:
        """`stand_in` is a word that no message holds."""
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        # transformers' own `generation` block only marks what it encloses.
        source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", source)
        variables: dict[str, Any] = {"raise_exception": _refuse, "strftime_now": TODAY.strftime, **named_tokens}
        try:
            self._template = environment.from_string(source, variables)
        except jinja2.TemplateError as error:
            raise InputError(f"The model's chat template is not valid Jinja: {error}") from None
        self._stand_in = stand_in

    def render(self, messages: Sequence[Message], open_reply: bool) -> str:
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=open_reply, tools=None, documents=None
            )
        except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
            raise InputError(f"The model's chat template refuses this dialog: {error}") from None

    @functools.cached_property
    def around_reply(self) -> tuple[str, str]:
        """What the template writes between an open turn and its reply, and what it writes after the reply."""
        question = Message(role="user", content="?")
        whole = self.render([question, Message(role="assistant", content=self._stand_in)], open_reply=False)
        before, _, after = whole.partition(self._stand_in)
        prompt = self.render([question], open_reply=True)
        return before[len(prompt) :] if before.startswith(prompt) else "", after

    def parts(self, messages: Sequence[Message], open_reply: bool) -> list[str]:
        """The rendered dialog, cut so that the odd parts are the replies as the model would write them."""
        text = self.render(messages, open_reply)
        replies = [message["content"] for message in messages if message["role"] == "assistant"]
        if not replies:
            return [text]
        # A template may trim or rewrite a reply: it is whatever stands between the parts around it.
        blanked = [
            Message(role="assistant", content=self._stand_in) if one["role"] == "assistant" else one for one in messages
        ]
        first, *gaps = self.render(blanked, open_reply).split(self._stand_in)
        if len(gaps) != len(replies) or not text.startswith(first):
            raise _lost_reply()
        parts, at, lead = [first], len(first), self.around_reply[0]
        for number, (reply, gap) in enumerate(zip(replies, gaps, strict=True), 1):
            if number == len(replies):
                end = len(text) - len(gap)
            else:
                forms = (form for form in (reply, reply.strip()) if text.startswith(form + gap, at))
                end = at + len(form) if (form := next(forms, None)) is not None else text.find(gap, at)
            if end < at or not text.startswith(gap, end):
                raise _lost_reply()
            start = at - len(lead) * parts[-1].endswith(lead)
            parts[-1:] = [parts[-1].removesuffix(lead), text[start:end], gap]
            at = end + len(gap)
        return parts


def _lost_reply() -> InputError:
    return InputError("The model's chat template drops or moves a reply of this dialog, so it cannot be scored.")
