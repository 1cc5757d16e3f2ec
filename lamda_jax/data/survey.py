"""Comparing a store with the corpus as it is now, without TensorFlow and without changing anything."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

from etils import epath

from lamda_jax import storage
from lamda_jax.data import catalogs, files
from lamda_jax.data.corpus import Corpus, Dataset
from lamda_jax.data.differences import differences
from lamda_jax.data.manifest import Manifest, Mixture, Source, Vocabulary, window_ends
from lamda_jax.data.store import needed_tokens
from lamda_jax.errors import InputError

logger = logging.getLogger(__name__)

SLACK = 1 << 17
"""Batches hold whole rows, so a source can run a few rows ahead of its share."""


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `prepare`."""

    corpus: Corpus
    store: epath.Path
    tokens: int
    consumed: Mapping[str, int] = dataclasses.field(default_factory=dict)
    vocabulary: Vocabulary | None = None
    keep: Mapping[str, Any] | None = None

    def targets(self, shares: Mapping[str, float]) -> dict[str, int]:
        """How many tokens to store of each source, if it has them."""
        needed = needed_tokens(shares, self.tokens, self.consumed)
        return {name: window_ends(tokens + SLACK)[-1] for name, tokens in needed.items()}

    def is_met_by(self, manifest: Manifest) -> bool:
        return all(manifest.sources[name].covers(n) for name, n in self.targets(manifest.shares).items())

    def check_keep(self, identity: Mapping[str, Any]) -> None:
        """Compares what both sides know: a source that one lacks shows in the shares."""
        keep = self.keep or {}
        both = keep.get("sources", {}).keys() & identity["sources"].keys()
        then, now = (
            {part: side[part] for part in ("vocabulary", "shares") if part in keep and part in identity}
            | {"sources": {name: side["sources"][name] for name in both}}
            for side in (keep, identity)
        )
        if found := list(differences(then, now)):
            raise InputError(
                "The data differs from what the run was trained on:\n  "
                + "\n  ".join(found)
                + "\nRestore it to resume, or start another run."
            )


def survey(request: Request, stored: Manifest, mixture: Mixture) -> Manifest:
    """The manifest that the request calls for, holding whatever in `stored` is still valid."""
    shares = request.corpus.shares_under(mixture.rates)
    sources = dict(stored.sources)
    for name in shares:
        sources[name] = _source(request, name, mixture, stored.sources.get(name))
    manifest = Manifest(mixture, None, shares, sources)
    manifest.vocabulary = request.vocabulary or _reusable_vocabulary(request, stored.vocabulary, manifest)
    if manifest.vocabulary and stored.vocabulary and manifest.vocabulary.fingerprint == stored.vocabulary.fingerprint:
        manifest.vocabulary = stored.vocabulary
    else:
        manifest.sources = {name: sources[name].emptied() for name in shares}
    request.check_keep(manifest.identity())
    return manifest


def vocabulary_recipe(corpus: Corpus, manifest: Manifest) -> dict[str, Any]:
    return {
        "size": corpus.vocab_size,
        "characters": corpus.vocabulary_characters or 1000 * corpus.vocab_size,
        "sources": manifest.identity()["sources"],
    }


def _reusable_vocabulary(request: Request, stored: Vocabulary | None, manifest: Manifest) -> Vocabulary | None:
    """Other shares or a new source keep a vocabulary; a change to the text it was trained on does not."""
    kept, size = (request.keep or {}).get("vocabulary"), request.corpus.vocab_size
    if kept and stored and stored.fingerprint == kept["fingerprint"] and not stored.recipe:
        return stored
    if kept:  # If another run has since prepared the store, training again gives this run's back.
        request.check_keep({"vocabulary": {**kept, "size": size}, "sources": {}})
        return stored if stored and stored.fingerprint == kept["fingerprint"] else None
    if not (stored and stored.recipe):
        return None
    then, now = stored.recipe, vocabulary_recipe(request.corpus, manifest)
    shared = then["sources"].keys() & now["sources"].keys()
    same_text = shared and all(then["sources"][name] == now["sources"][name] for name in shared)
    return stored if same_text and (then["size"], then["characters"]) == (size, now["characters"]) else None


def _source(request: Request, name: str, mixture: Mixture, stored: Source | None) -> Source:
    corpus, task = request.corpus, mixture.tasks.get(name)
    origin = task["patterns"] if task else _origin(corpus, name)
    identity: dict[str, Any] = {"seed": corpus.seed, "validation_tokens": corpus.validation_tokens}
    if task:
        identity |= {"code": mixture.code, "opening": task["opening"]}
    try:
        if task:
            listed = [[file for pattern in origin for file in files.all_files(pattern)]]
            entries: list[dict[str, Any]] = [{}]
        else:
            datasets = corpus.datasets(name)
            listed, entries = list(map(_files, datasets)), list(map(_settings, datasets))
    except files.MissingError:
        is_stored = stored and stored.identity.items() >= identity.items() and origin in (stored.origin, [])
        if not (stored and is_stored and stored.covers(request.targets(corpus.shares_under(mixture.rates))[name])):
            raise
        logger.info("The files of %s are not here, so it is read as it was prepared.", name)
        return stored
    listing = " ".join(map(files.listing_digest, listed))
    for index, (entry, its_files) in enumerate(zip(entries, listed, strict=True)):
        if its_files:
            known = stored.identity["data"][index]["content"] if stored and stored.listing == listing else None
            entry["files"], entry["bytes"] = len(its_files), sum(file.size for file in its_files)
            entry["content"] = known or files.content_digest(its_files)
    identity["data"] = entries
    if stored and stored.identity == identity:
        return dataclasses.replace(stored, origin=origin, listing=listing)
    return Source(identity, origin, listing)


def _origin(corpus: Corpus, name: str) -> list[str]:
    named = [dataset.location for dataset in corpus.named_datasets(name)]
    return named or ([os.fspath(storage.absolute(corpus.directory))] if corpus.directory else [])


def _files(dataset: Dataset) -> list[files.File]:
    if not catalogs.is_named(dataset.location):
        return dataset.reader().list_files(dataset.location)
    folder = catalogs.local_folder(dataset.location)
    return files.all_files(folder) if folder else []


def _settings(dataset: Dataset) -> dict[str, Any]:
    settings: dict[str, Any] = {"kind": dataset.kind, "columns": dict(dataset.columns), "format": dataset.format}
    if catalogs.is_named(dataset.location):
        settings["name"] = catalogs.name_without_place(dataset.location)
    return settings
