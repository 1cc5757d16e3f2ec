"""Writes a folder that transformers loads."""

import importlib.resources
import logging
from typing import Any

import numpy as np
from etils import epath

from lamda_jax import storage
from lamda_jax.data.sentencepiece_tokenizer import SentencePieceTokenizer
from lamda_jax.interop.abilities import write_abilities
from lamda_jax.interop.export_folder import export_folder
from lamda_jax.interop.hf_config import CONFIG_FILE, HF_LAYOUT, config_to_hf, output_biases
from lamda_jax.interop.hf_tokenizer_export import as_hub_tokenizer, write_tokenizer
from lamda_jax.interop.layout import Tensor, check_vocabulary, stored_dtype, unstacked, with_scaling
from lamda_jax.interop.safetensors_files import write_tensors
from lamda_jax.stored import StoredModel

logger = logging.getLogger(__name__)

CODE_FILES = ("configuration_lamda.py", "modeling_lamda.py")


def export_hf(model: StoredModel, out: epath.PathLike, *, shard_bytes: int = 5 * 10**9) -> None:
    """A rotary model becomes a stock Llama, Mistral or Qwen2; any other carries its PyTorch code.

    Weights keep the precision that they are stored in.
    """
    check_vocabulary(model.tokenizer, model.config, model.origin)
    if model.config.rotary:
        model = with_scaling(model, scale_attention=True, scale_logits=False)
    tokenizer = as_hub_tokenizer(model.tokenizer) if model.tokenizer else None
    dtype = stored_dtype(model)
    fields = config_to_hf(model.config, tokenizer.model_fields if tokenizer else None)
    # Left out, a stock model's ids would be those of its family's first release.
    ids = {"bos_token_id": tokenizer and tokenizer.start_id, "eos_token_id": tokenizer and tokenizer.end_id}
    fields = (
        fields
        | {name: fields.get(name, token) for name, token in ids.items()}
        | {"dtype": dtype.name, "torch_dtype": dtype.name}
    )
    zeros = np.zeros(model.config.d_model, dtype)
    tensors = unstacked(model, HF_LAYOUT) | dict.fromkeys(output_biases(fields), Tensor(zeros.shape, zeros.__getitem__))

    with export_folder(out) as folder:
        if tokenizer is None:
            logger.warning("%s has no tokenizer, so neither has its export. --vocab names one.", model.origin)
        else:
            write_tokenizer(tokenizer, folder)
        if isinstance(model.tokenizer, SentencePieceTokenizer):
            model.tokenizer.save(folder)  # So that importing the export gives this very tokenizer back.
        for name in CODE_FILES if "auto_map" in fields else ():
            code = importlib.resources.files("lamda_jax.interop.pytorch") / name
            storage.write_whole(folder / name, code.read_bytes())
        storage.write_whole(folder / "README.md", _model_card(model, fields, folder.name).encode())
        write_abilities(model, folder)
        write_tensors(folder, tensors, dtype, shard_bytes)
        storage.write_json(folder / CONFIG_FILE, fields)


def _model_card(model: StoredModel, fields: dict[str, Any], name: str) -> str:
    config, tokenizer = model.config, model.tokenizer
    facts = {
        "Architecture": fields["architectures"][0],
        "Parameters": f"{config.num_parameters:,} in {fields['dtype']}",
        "Layers": f"{config.num_layers} of width {config.d_model}",
        "Heads": f"{config.num_heads} of width {config.head_dim}",
        "Positions": "rotary" if config.rotary else "T5's relative bias",
        "Trained with lamda-jax for": ", ".join(model.abilities),
        "Training step": model.step,
    }
    table = "\n".join(f"| {label} | {value} |" for label, value in facts.items() if value)
    trust = "" if config.rotary else ", trust_remote_code=True"
    if tokenizer is None:
        usage = (
            "# This folder has no tokenizer: the model takes token ids.\n"
            f"model = transformers.AutoModelForCausalLM.from_pretrained({name!r}{trust})"
        )
    else:
        prompt = '[{"role": "user", "content": "Hello!"}]' if tokenizer.has_dialog_format else '"Once upon a time"'
        usage = (
            f'generate = transformers.pipeline("text-generation", {name!r}{trust})\n'
            f"print(generate({prompt}, do_sample=True, top_k=40, max_new_tokens=64))"
        )
    return f"""\
---
library_name: transformers
pipeline_tag: text-generation
tags:
- lamda-jax
---

# {name}

A decoder-only language model exported by lamda-jax, an independent implementation of
[LaMDA](https://arxiv.org/abs/2201.08239). These are not Google's weights.

| | |
|---|---|
{table}

## Use

```python
import transformers

{usage}
```

## Limits

This is the language model alone, with no safety filter, ranking or tools. It can write false or offensive
text. The licences of its training data, and of any model that it was tuned from, apply to it.
"""
