"""LaMDA (Thoppilan et al. 2022) for transformers: a pre-norm decoder with T5's relative position bias."""

import dataclasses
import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import Cache, DynamicCache, GenerationMixin, PreTrainedModel
from transformers.activations import ACT2FN
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast

from .configuration_lamda import LamdaConfig

# The distance at which each bucket after the first begins: exact up to 16, then logarithmic up to 128.
BUCKET_STARTS = [*range(1, 16), *(math.ceil(16 * (128 / 16) ** (step / 16)) for step in range(16))]

# transformers renamed `past_key_values` to `cache`. Both are accepted, and outputs use the current name.
CACHE = (
    "cache" if "cache" in {field.name for field in dataclasses.fields(CausalLMOutputWithPast)} else "past_key_values"
)


class LamdaAttention(nn.Module):
    def __init__(self, config: LamdaConfig, layer_idx: int) -> None:
        super().__init__()
        queries, keys = (config.num_attention_heads * config.head_dim, config.num_key_value_heads * config.head_dim)
        self.layer_idx, self.head_dim, self.grouped = layer_idx, config.head_dim, keys != queries
        self.scale = config.head_dim**-0.5 if config.scale_attention else 1.0
        self.q_proj = nn.Linear(config.hidden_size, queries, bias=config.qkv_bias)
        self.k_proj = nn.Linear(config.hidden_size, keys, bias=config.qkv_bias)
        self.v_proj = nn.Linear(config.hidden_size, keys, bias=config.qkv_bias)
        self.o_proj = nn.Linear(queries, config.hidden_size, bias=False)

    def forward(self, hidden: Tensor, bias: Tensor, cache: Cache | None) -> Tensor:
        query, key, value = (
            projection(hidden).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        if cache is not None:  # A static cache may need to be told where to write, and returns every slot.
            total = bias.shape[-1]
            slots = {"cache_position": torch.arange(total - hidden.shape[1], total, device=hidden.device)}
            key, value = (part[:, :, :total] for part in cache.update(key, value, self.layer_idx, slots))
        mixed = nn.functional.scaled_dot_product_attention(
            query, key, value, attn_mask=bias, scale=self.scale, enable_gqa=self.grouped
        )
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class LamdaMLP(nn.Module):
    def __init__(self, config: LamdaConfig) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False) if config.gated else None
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)
        self.act_fn = ACT2FN[config.hidden_act]

    def forward(self, hidden: Tensor) -> Tensor:
        up = self.up_proj(hidden)
        return self.down_proj(self.act_fn(up) if self.gate_proj is None else self.act_fn(self.gate_proj(hidden)) * up)


class LamdaLayer(nn.Module):
    def __init__(self, config: LamdaConfig, layer_idx: int) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = LamdaAttention(config, layer_idx)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = LamdaMLP(config)

    def forward(self, hidden: Tensor, bias: Tensor, cache: Cache | None) -> Tensor:
        hidden = hidden + self.self_attn(self.input_layernorm(hidden), bias, cache)
        return hidden + self.mlp(self.post_attention_layernorm(hidden))


class LamdaPreTrainedModel(PreTrainedModel):
    config_class = LamdaConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules: ClassVar = ["LamdaLayer"]
    _skip_keys_device_placement: ClassVar = ["cache", "past_key_values"]


class LamdaModel(LamdaPreTrainedModel):
    def __init__(self, config: LamdaConfig) -> None:
        super().__init__(config)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.relative_bias = nn.Embedding(len(BUCKET_STARTS) + 1, config.num_attention_heads)
        self.layers = nn.ModuleList(LamdaLayer(config, index) for index in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.gradient_checkpointing = False
        self.post_init()

    def attention_bias(self, hidden: Tensor, past: int, mask: Tensor | None, position_ids: Tensor | None) -> Tensor:
        """The relative bias and the mask as one (batch or 1, heads, queries, keys) tensor, for all layers."""
        total = past + hidden.shape[1]
        positions = torch.arange(total, device=hidden.device)[None]
        visible = positions[:, None, None, :] <= positions[:, None, past:, None]
        if mask is not None and mask.ndim == 4:
            mask = mask[..., :total]
            visible = visible & (mask if mask.dtype == torch.bool else mask == 0)
        elif mask is not None and not mask.all():
            real = mask[:, :total].bool()
            positions = real.cumsum(-1)  # Padding adds no distance, wherever it stands.
            visible = visible & real[:, None, None, :]
        elif mask is None and position_ids is not None and not past:
            # In a packed row, a new sequence begins wherever the positions start again.
            sequence = (position_ids.diff(prepend=position_ids[:, :1]) != 1).cumsum(-1)
            visible = visible & (sequence[:, None, :, None] == sequence[:, None, None, :])
        distance = positions[:, past:, None] - positions[:, None, :]
        buckets = torch.bucketize(distance, distance.new_tensor(BUCKET_STARTS), right=True)
        bias = self.relative_bias(buckets).permute(0, 3, 1, 2).to(hidden.dtype).contiguous()
        # Half the minimum stays finite when a score is added, so a row of padding gives no NaN.
        return torch.where(visible, bias, torch.finfo(hidden.dtype).min / 2)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        past_key_values: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast | tuple:
        hidden = self.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds
        recompute = self.gradient_checkpointing and self.training
        cache = past_key_values if cache is None else cache
        if cache is None and not recompute and (self.config.use_cache if use_cache is None else use_cache):
            cache = DynamicCache()
        past = 0 if cache is None else int(cache.get_seq_length())
        bias = self.attention_bias(hidden, past, attention_mask, position_ids)

        keep_states = self.config.output_hidden_states if output_hidden_states is None else output_hidden_states
        states = []
        for layer in self.layers:
            if keep_states:
                states.append(hidden)
            if recompute:
                hidden = self._gradient_checkpointing_func(layer.__call__, hidden, bias, None)
            else:
                hidden = layer(hidden, bias, cache)
        hidden = self.norm(hidden)
        output = BaseModelOutputWithPast(
            last_hidden_state=hidden, hidden_states=(*states, hidden) if keep_states else None, **{CACHE: cache}
        )
        return output.to_tuple() if return_dict is False else output


class LamdaForCausalLM(LamdaPreTrainedModel, GenerationMixin):
    _tied_weights_keys: ClassVar = {"lm_head.weight": "model.embed_tokens.weight"}

    def __init__(self, config: LamdaConfig) -> None:
        super().__init__(config)
        self.model = LamdaModel(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        past_key_values: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast | tuple:
        body = self.model(
            input_ids,
            attention_mask,
            position_ids,
            cache,
            past_key_values,
            inputs_embeds,
            use_cache,
            output_hidden_states,
        )
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        hidden = body.last_hidden_state[:, kept]
        logits = self.lm_head(hidden * self.config.hidden_size**-0.5 if self.config.scale_logits else hidden)
        loss = None if labels is None else self.loss_function(logits, labels, self.config.vocab_size, **kwargs)
        output = CausalLMOutputWithPast(
            loss=loss, logits=logits, hidden_states=body.hidden_states, **{CACHE: body.get(CACHE)}
        )
        return output.to_tuple() if return_dict is False else output
