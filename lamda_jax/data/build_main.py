"""The process that `prepare` starts. Its argument is a folder to exchange the request and any error in."""

import logging
import os
import pickle
import signal
import sys
from pathlib import Path

from lamda_jax.data import jobs
from lamda_jax.data.build import build
from lamda_jax.data.vocabulary import load_tokenizer
from lamda_jax.errors import InputError, RunError


def main(exchange: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    jobs.exit_after(lambda: os.read(0, 1))
    request, manifest, level, sys.path[:] = pickle.loads((exchange / "request").read_bytes())
    log = logging.getLogger("lamda_jax")
    log.addHandler(logging.StreamHandler())
    log.setLevel(level)
    log.propagate = False
    try:
        try:
            build(request, manifest, load_tokenizer(exchange / "tokenizer") if request.vocabulary else None)
        except OSError as error:
            raise RunError(f"Preparation stopped: {error}. The same command goes on from where it was.") from None
    except (InputError, RunError) as error:
        (exchange / "error").write_bytes(pickle.dumps(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # Unloading TensorFlow takes about as long as a small corpus does.
