"""The shape of a LaMDA model."""

from typing import Any

from transformers import PretrainedConfig


class LamdaConfig(PretrainedConfig):
    """Llama's fields where they mean the same. The defaults are LaMDA 2B's."""

    model_type = "lamda"
    keys_to_ignore_at_inference = ("cache", "past_key_values")

    def __init__(
        self,
        vocab_size: int = 32_000,
        hidden_size: int = 2560,
        intermediate_size: int = 20_480,
        num_hidden_layers: int = 10,
        num_attention_heads: int = 40,
        num_key_value_heads: int | None = None,
        head_dim: int = 128,
        hidden_act: str = "gelu_pytorch_tanh",
        rms_norm_eps: float = 1e-6,
        gated: bool = True,
        qkv_bias: bool = False,
        scale_attention: bool = False,
        scale_logits: bool = True,
        tie_word_embeddings: bool = True,
        use_cache: bool = True,
        **kwargs: Any,
    ) -> None:
        self.vocab_size = vocab_size
        self.hidden_size = hidden_size
        self.intermediate_size = intermediate_size
        self.num_hidden_layers = num_hidden_layers
        self.num_attention_heads = num_attention_heads
        self.num_key_value_heads = num_key_value_heads or num_attention_heads
        self.head_dim = head_dim
        self.hidden_act = hidden_act
        self.rms_norm_eps = rms_norm_eps
        self.gated = gated
        self.qkv_bias = qkv_bias
        self.scale_attention = scale_attention
        self.scale_logits = scale_logits
        self.use_cache = use_cache
        super().__init__(tie_word_embeddings=tie_word_embeddings, **kwargs)
