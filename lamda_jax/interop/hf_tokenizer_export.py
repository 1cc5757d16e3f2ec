"""Writes a tokenizer that AutoTokenizer loads, with the same ids."""

import base64
import json
import logging
from typing import Any

from etils import epath

from lamda_jax import storage
from lamda_jax.data.chat_template import TURN_TEMPLATE
from lamda_jax.data.hub_tokenizer import PIPELINE_FILE, HubTokenizer, added_token
from lamda_jax.data.sentencepiece_tokenizer import SentencePieceTokenizer, parse_model
from lamda_jax.data.tokenizer import Tokenizer
from lamda_jax.errors import InputError
from lamda_jax.interop.hf_config import GENERATION_FILE
from lamda_jax.interop.hf_tokenizer_import import SETTINGS_FILE, TEMPLATE_FILE, piece_decoder

logger = logging.getLogger(__name__)

_PROBES = ("The 12 quick brown foxes.", "  two  spaces ", "a\n\n\tb\r\n", "Übung ﬁn 世界 😀")


def as_hub_tokenizer(tokenizer: Tokenizer) -> HubTokenizer:
    if isinstance(tokenizer, HubTokenizer):
        return tokenizer
    assert isinstance(tokenizer, SentencePieceTokenizer)
    proto = parse_model(tokenizer.model)
    start, end = (proto.pieces[token].piece for token in (tokenizer.start_id, tokenizer.end_id))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": start,
        "pad_token": start,
        "eos_token": end,
        "unk_token": next(piece.piece for piece in proto.pieces if piece.type == piece.UNKNOWN),
        "padding_side": "left",
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    # Given no mask, `generate` hides every token that equals its padding id, unless that is an end id too.
    # It must not hide the start token.
    generation = {"bos_token_id": tokenizer.start_id, "pad_token_id": tokenizer.end_id}
    template = TURN_TEMPLATE if tokenizer.has_dialog_format else None
    converted = HubTokenizer(_pipeline(proto, tokenizer.start_id), settings, template, generation, {})
    for text in _PROBES:
        if converted.encode(text) != tokenizer.encode(text):
            logger.warning("The tokenizers library cannot follow this SentencePiece model: its ids differ on %r.", text)
    return converted


def write_tokenizer(tokenizer: HubTokenizer, folder: epath.Path) -> None:
    added = {
        str(one["id"]): {name: value for name, value in one.items() if name != "id"}
        for one in tokenizer.pipeline["added_tokens"]
    }
    storage.write_whole(folder / PIPELINE_FILE, json.dumps(tokenizer.pipeline, ensure_ascii=False).encode())
    storage.write_json(folder / SETTINGS_FILE, tokenizer.settings | {"added_tokens_decoder": added})
    if tokenizer.chat_template is not None:
        storage.write_whole(folder / TEMPLATE_FILE, tokenizer.chat_template.encode())
    generation = {name: value for name, value in tokenizer.generation.items() if name != "_from_model_config"}
    stops = list(tokenizer.stop_ids)
    storage.write_json(folder / GENERATION_FILE, generation | {"eos_token_id": stops if stops[1:] else stops[0]})


def _pipeline(proto: Any, start_id: int) -> dict[str, Any]:
    """A SentencePiece model as tokenizer.json."""
    rules, pieces = proto.normalizer_spec, proto.pieces
    start = pieces[start_id].piece
    added = [
        added_token(token, piece.piece)
        for token, piece in enumerate(pieces)
        if piece.type in (piece.CONTROL, piece.UNKNOWN) or token == start_id
    ]
    model = _model(proto)
    if model["type"] == "BPE":  # No merge leads to a symbol that the user defined.
        defined = (one for one in enumerate(pieces) if one[1].type == one[1].USER_DEFINED and one[0] != start_id)
        added += [added_token(token, piece.piece, special=False) for token, piece in defined]

    steps: list[dict[str, Any]] = []
    if rules.precompiled_charsmap:
        steps.append(
            {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(rules.precompiled_charsmap).decode()}
        )
    if rules.remove_extra_whitespaces:
        steps.append({"type": "Replace", "pattern": {"Regex": r"\A +| +\z|(?<= ) +"}, "content": ""})
    if rules.add_dummy_prefix:
        steps.append({"type": "Prepend", "prepend": " "})
    if rules.escape_whitespaces:
        steps.append({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})

    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    opening = {"SpecialToken": {"id": start, "type_id": 0}}
    return {
        "version": "1.0",
        "added_tokens": sorted(added, key=lambda token: token["id"]),
        "normalizer": {"type": "Sequence", "normalizers": steps} if steps else None,
        "pre_tokenizer": None,
        "model": model,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [opening, first],
            "pair": [opening, first, second],
            "special_tokens": {start: {"id": start, "ids": [start_id], "tokens": [start]}},
        },
        "decoder": piece_decoder(escaped=rules.escape_whitespaces, dummy_prefix=rules.add_dummy_prefix),
    }


def _model(proto: Any) -> dict[str, Any]:
    spec, pieces = proto.trainer_spec, proto.pieces
    unknown = next(token for token, piece in enumerate(pieces) if piece.type == piece.UNKNOWN)
    if spec.model_type == spec.UNIGRAM:
        scored = [[piece.piece, piece.score] for piece in pieces]
        return {"type": "Unigram", "vocab": scored, "unk_id": unknown, "byte_fallback": spec.byte_fallback}
    if spec.model_type != spec.BPE:
        raise InputError("Only BPE and unigram SentencePiece models can be exported to Hugging Face.")
    # SentencePiece joins whichever neighbours make the piece with the highest score.
    scores = {piece.piece: piece.score for piece in pieces if piece.type == piece.NORMAL}
    cuts = (
        (piece[:at], piece[at:])
        for piece in sorted(scores, key=lambda one: -scores[one])
        for at in range(1, len(piece))
    )
    return {
        "type": "BPE",
        "vocab": {piece.piece: token for token, piece in enumerate(pieces)},
        "merges": [[left, right] for left, right in cuts if left in scores and right in scores],
        "unk_token": pieces[unknown].piece,
        "fuse_unk": True,
        "byte_fallback": spec.byte_fallback,
    }
