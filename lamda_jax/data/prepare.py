"""From a corpus to a token store. SeqIO runs in another process, and only when there is work to do."""

import importlib.util
import logging
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from etils import epath

from lamda_jax import storage
from lamda_jax.data.corpus import Corpus
from lamda_jax.data.documents import NoTurnMarksError
from lamda_jax.data.manifest import MANIFEST_FILE, Manifest, Mixture, Vocabulary
from lamda_jax.data.store import TokenStore
from lamda_jax.data.survey import Request, survey
from lamda_jax.data.tokenizer import TURN_MARKS, Tokenizer
from lamda_jax.errors import InputError, RunError
from lamda_jax.user_code import code_digest

logger = logging.getLogger(__name__)


def prepare(
    corpus: Corpus,
    store_dir: epath.PathLike,
    *,
    tokens: int,
    consumed: Mapping[str, int] = {},
    tokenizer: Tokenizer | None = None,
    keep: Mapping[str, Any] | None = None,
) -> TokenStore:
    """Makes the store hold what a run will read, keeping whatever in it is still valid.

    Args:
        tokens: How many the run will read, over all sources.
        consumed: How many of each source a parent run had read.
        tokenizer: The one to use. Without it, a vocabulary is trained on the corpus.
        keep: The `TokenStore.identity()` that a run recorded, or some of its parts. A difference from it
            raises `InputError`, and the store stays as it was.
    """
    given = Vocabulary(tokenizer.fingerprint, tokenizer.vocab_size) if tokenizer else None
    request = Request(corpus, storage.absolute(store_dir), tokens, dict(consumed), given, keep)
    manifest = stored = _existing_manifest(request.store)
    if tokenizer and not (keep or tokenizer.has_dialog_format) and _has_turn_marks_added(stored, tokenizer):
        raise NoTurnMarksError(f"{request.store} holds dialogs, and the vocabulary has no turn marks.")
    if stored.mixture and _still_holds(stored.mixture, corpus):
        manifest = survey(request, stored, stored.mixture)
        if request.is_met_by(manifest):
            if manifest != stored:
                _update(request.store, stored, manifest)
            return TokenStore(request.store, manifest)
    _build_in_subprocess(request, manifest, tokenizer)
    return TokenStore.open(request.store)


def _existing_manifest(store: epath.Path) -> Manifest:
    if (store / MANIFEST_FILE).exists():
        return Manifest.read(store)
    if store.exists() and (not store.is_dir() or any(not path.name.startswith(".") for path in store.iterdir())):
        raise InputError(f"{store} exists and is not a token store. Name a new or empty folder.")
    return Manifest()


def _has_turn_marks_added(stored: Manifest, tokenizer: Tokenizer) -> bool:
    """Whether an earlier preparation found dialogs, which need then not be looked for again."""
    marked = tokenizer.with_controls(TURN_MARKS)
    return stored.vocabulary is not None and stored.vocabulary.fingerprint == marked.fingerprint


def _has_seqio() -> bool:
    return all(importlib.util.find_spec(name) for name in ("seqio", "tensorflow"))


def _still_holds(mixture: Mixture, corpus: Corpus) -> bool:
    if mixture.name != corpus.mixture or mixture.code != [code_digest(name) for name in corpus.imports]:
        return False
    # Only running it can tell whether a task that names no files has changed.
    return all(task["patterns"] for task in mixture.tasks.values()) or not _has_seqio()


def _update(store: epath.Path, stored: Manifest, manifest: Manifest) -> None:
    try:
        manifest.write(store)
    except OSError as error:  # A read-only store will do, if all that changed is where the files are.
        if manifest.shares != stored.shares:
            raise InputError(f"{store} was prepared for other shares, and cannot be updated: {error}") from None


def _build_in_subprocess(request: Request, manifest: Manifest, tokenizer: Tokenizer | None) -> None:
    if not _has_seqio():
        raise InputError(
            f"{request.store} lacks what this run needs, and preparing it takes SeqIO and TensorFlow, "
            "which are not installed. Run `lamda prepare` with the same settings where they are."
        )
    quiet_cpu = {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu", "TOKENIZERS_PARALLELISM": "false"}
    with tempfile.TemporaryDirectory() as scratch:
        exchange = Path(scratch)
        if tokenizer:
            tokenizer.save(epath.Path(exchange / "tokenizer"))
        (exchange / "request").write_bytes(pickle.dumps((request, manifest, logger.getEffectiveLevel(), sys.path)))
        command = [sys.executable, "-P", "-m", "lamda_jax.data.build_main", scratch]
        # The child watches its standard input, and so stops when this process does, even by a kill.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=os.environ | quiet_cpu) as child:
            status = child.wait()
        if (exchange / "error").exists():
            raise pickle.loads((exchange / "error").read_bytes())
    if status:
        raise RunError(f"Preparation stopped with status {status}. The same command goes on from where it was.")
