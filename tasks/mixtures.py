"""What preparation asks of SeqIO: a mixture's rates, and its tasks' shards."""

import seqio
from lamda_jax.tasks import pretraining, user_tasks

from lamda_jax.data.corpus import Corpus
from lamda_jax.data.documents import Shard
from lamda_jax.data.manifest import Mixture
from lamda_jax.errors import InputError, suggestion
from lamda_jax.user_code import code_digest, import_user_code


def describe(corpus: Corpus) -> Mixture:
    pretraining.bind(corpus)
    for name in corpus.imports:
        import_user_code(name)
    rates, tasks = {}, {}
    for task, rate in _rates(corpus).items():
        is_ours = isinstance(task.source, pretraining.CorpusSource) and task is pretraining.corpus_task(
            task.source.name
        )
        name = task.source.name if is_ours else task.name
        if name in rates:
            raise InputError(f"{corpus.mixture} has two sources called {name}. Rename your task.")
        rates[name] = rate
        if not is_ours:
            tasks[name] = user_tasks.watch(corpus, name)
    for name in tasks.keys() & corpus.sources.keys():
        raise InputError(f"{name} is a SeqIO task with a source of its own, so Corpus.sources cannot locate it.")
    return Mixture(corpus.mixture, [code_digest(name) for name in corpus.imports], rates, tasks)


def _rates(corpus: Corpus) -> dict[seqio.Task, float]:
    name = corpus.mixture
    if name in seqio.MixtureRegistry.names():
        mixture = seqio.MixtureRegistry.get(name)
        return dict(sorted(((task, mixture.get_rate(task)) for task in mixture.tasks), key=lambda pair: -pair[1]))
    if name in seqio.TaskRegistry.names():
        return {seqio.TaskRegistry.get(name): 1.0}
    if name in pretraining.RATES:
        return {pretraining.corpus_task(name): 1.0}
    known = [*seqio.MixtureRegistry.names(), *seqio.TaskRegistry.names()]
    raise InputError(
        f"No SeqIO task or mixture is called {name}. {suggestion(name, known)} "
        "--import loads a file that registers one; with several processes, name it in Corpus.imports."
    )


def shards(corpus: Corpus, source: str, mixture: Mixture) -> list[Shard]:
    if source in mixture.tasks:
        return user_tasks.task_shards(corpus, source)
    return pretraining.CorpusSource(source).shards()
