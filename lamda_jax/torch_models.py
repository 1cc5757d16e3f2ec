"""Other people's models, which transformers reads from a folder or the hub. No code of a model's is run."""

import dataclasses
import importlib
import pathlib
from collections.abc import Sequence
from typing import Any

from lamda_jax.errors import InputError, first_line

_WINDOW, _BATCH_TOKENS = 512, 2048


@dataclasses.dataclass(frozen=True)
class TextClassifier:
    """A long text is read in overlapping windows."""

    model: Any
    tokenizer: Any
    label: int
    """The number of the one that its user asked for."""

    @property
    def is_multi_label(self) -> bool:
        return self.model.config.problem_type == "multi_label_classification" or self.model.config.num_labels == 1

    def highest(self, texts: Sequence[str], claims: Sequence[str] | None = None, *, overlap: int) -> list[list[float]]:
        """Each label's highest probability in any window of each text. A text's claim is read whole with each."""
        import torch

        windows, owners = self._windows(texts, claims, overlap) if texts else ([], [])
        order = sorted(range(len(windows)), key=lambda at: -len(windows[at]["input_ids"]))  # Less padding.
        highest, start = torch.zeros(len(texts), self.model.config.num_labels), 0
        while start < len(order):
            batch = order[start : start + max(1, _BATCH_TOKENS // len(windows[order[start]]["input_ids"]))]
            with torch.no_grad():
                logits = self.model(**self.tokenizer.pad([windows[at] for at in batch], return_tensors="pt")).logits
            for at, row in zip(batch, logits.sigmoid() if self.is_multi_label else logits.softmax(-1), strict=True):
                highest[owners[at]] = highest[owners[at]].maximum(row)
            start += len(batch)
        return highest.tolist()

    def _windows(
        self, texts: Sequence[str], claims: Sequence[str] | None, overlap: int
    ) -> tuple[list[dict[str, list[int]]], list[int]]:
        """With the text that each is from."""
        positions = getattr(self.model.config, "max_position_embeddings", _WINDOW)
        length = min(_WINDOW, self.tokenizer.model_max_length, positions)
        encoded = self.tokenizer(
            list(texts),
            claims and list(claims),
            truncation="only_first",
            max_length=length,
            stride=min(overlap, length // 4),
            return_overflowing_tokens=True,
        )
        names = [name for name in self.tokenizer.model_input_names if name in encoded]
        owners = encoded["overflow_to_sample_mapping"]
        return [{name: encoded[name][at] for name in names} for at in range(len(owners))], owners


def require_extra(what: str, *more: str) -> None:
    """`what` says what needs it, as in `a translation model`."""
    try:
        for module in ("torch", "transformers", *more):
            importlib.import_module(module)
    except ImportError:
        raise InputError(f"Loading {what} needs the torch extra: pip install 'lamda-jax[torch]'.") from None


def load_part(auto_class: str, name: str, what: str, **options: Any) -> Any:
    """A model, tokenizer or config, by one of transformers' classes such as `AutoTokenizer`."""
    require_extra(what)
    import transformers

    where = str(pathlib.Path(name).expanduser())
    try:
        return getattr(transformers, auto_class).from_pretrained(where, trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError) as error:
        raise _refusal(name, what, first_line(error)) from None


def load_classifier(name: str, what: str, wanted: Sequence[str]) -> tuple[Any, Any, int]:
    """The model, its tokenizer, and the number of the first `wanted` label that it has."""
    labels = {label.lower(): index for index, label in load_part("AutoConfig", name, what).id2label.items()}
    if not (found := [labels[label.lower()] for label in wanted if label.lower() in labels]):
        raise _refusal(name, what, f"none of its labels ({', '.join(labels):.300}) is {' or '.join(wanted)}.")
    tokenizer = load_part("AutoTokenizer", name, what, split_special_tokens=True)
    model, loading = load_part(
        "AutoModelForSequenceClassification", name, what, dtype="float32", output_loading_info=True
    )
    if missing := loading["missing_keys"]:
        raise _refusal(name, what, f"it has no weights for {min(missing)}, so its ratings would be random.")
    return model, tokenizer, found[0]


def _refusal(name: str, what: str, cause: str) -> InputError:
    return InputError(f"{name} cannot be loaded as {what}: {cause}")
