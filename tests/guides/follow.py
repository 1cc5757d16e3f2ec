"""Runs a page's blocks in order, in a new folder that holds the demo's results.

Bash runs the shell, and hands each `lamda` back to this process, so that JAX is imported once. To follow some pages:

    python -m tests.guides.follow runs/demo README.md docs/tools.md
"""

import contextlib
import io
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
from pathlib import Path
from unittest import mock

from lamda_jax.cli.main import main
from lamda_jax.configuration import configure
from lamda_jax.data import build, prepare
from lamda_jax.demo.stages import next_steps
from tests.guides import stand_ins
from tests.guides.pages import PAGES, ROOT, Block, blocks_of
from tests.guides.servers import Servers

NEXT_STEPS = "the demo's next steps"
GUIDES = [NEXT_STEPS, *(page for page in PAGES if page not in stand_ins.UNFOLLOWED and blocks_of(page))]

_BETWEEN_COMMANDS = {"sh": r"(?<=\n)", "console": r"(?<=\n)(?=\$ )", "python": r"\Z"}
_PRELUDE = r"""
set -euo pipefail
ask() { cat > .typed; printf '%s\0' "$@" > .words; echo >&"$ASKED"; read -r <&"$ANSWERED"; cat .printed; }
lamda() { ask lamda "$@"; }
"""


def follow(page, demo, folder):
    """Raises at the first block that fails."""
    blocks = _next_steps() if page == NEXT_STEPS else blocks_of(page)
    with (
        contextlib.chdir(folder),
        Servers() as servers,
        mock.patch.dict(os.environ, XDG_CACHE_HOME=str(folder / ".cache"), HF_MODULES_CACHE=str(folder / ".modules")),
        mock.patch.object(prepare, "_build_in_subprocess", build.build),  # TensorFlow is imported only once.
    ):
        stand_ins.write_samples(page, demo)
        blocks = [_tiny(block, servers) for block in blocks]
        script = "".join(f"ask block {number}\n{_as_shell(block)}\n" for number, block in enumerate(blocks))
        names, where = dict(stand_ins.NAMES), page
        try:
            for kind, *words in _requests_of(_PRELUDE + script):
                with Path(".printed").open("w") as printed, contextlib.redirect_stdout(printed):
                    if kind == "block":
                        where = blocks[int(words[0])].where
                        _run_unless_shell(blocks[int(words[0])], names)
                    else:
                        _lamda(words)
        except BaseException as error:
            raise AssertionError(f"The block at {where} failed.") from error


def _next_steps():
    texts = map(textwrap.dedent, re.findall(r"(?:^  .*\n?)+", next_steps("runs/demo"), re.MULTILINE))
    return [Block(text.splitlines()[0], "sh" if text.startswith("lamda") else "python", text) for text in texts]


def _tiny(block, servers):
    if block.language not in _BETWEEN_COMMANDS:
        return block
    commands = re.split(_BETWEEN_COMMANDS[block.language], block.text.replace("\\\n", ""))
    text = "".join(one for one in commands if not any(re.search(pattern, one) for pattern in stand_ins.NOT_RUN))
    for pattern, replacement in stand_ins.SUBSTITUTIONS.items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    elsewhere = re.search(r"https?://(?!localhost:|127\.0\.0\.1:)\S+", text)
    assert not elsewhere, f"{block.where} would reach {elsewhere[0]}. Give it a stand-in, or a reason not to run."
    return block._replace(text=servers.addressed_by(text))


def _as_shell(block):
    """In a console block, a command follows `$ `, and must print the lines below it."""
    if block.language != "console":
        return block.text if block.language == "sh" else ""
    examples = (example.partition("\n") for example in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:])
    return "\n".join(
        f"{{ {command}; }} > .shown\nprintf %s {shlex.quote(shown)} | diff - .shown" for command, _, shown in examples
    )


def _requests_of(script):
    """The words of each `ask`. Bash waits until the next are asked for."""
    (asked, ask), (answered, answer) = os.pipe(), os.pipe()
    variables = {"ASKED": str(ask), "ANSWERED": str(answered), "CHECKOUT": str(ROOT)}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"stdin": subprocess.DEVNULL, "pass_fds": (ask, answered), "env": os.environ | variables}
    bash = subprocess.Popen(["bash", "-c", script], **options)
    with bash, os.fdopen(asked) as asks, os.fdopen(answer, "wb", 0) as go:
        os.close(ask)
        os.close(answered)
        for _ in asks:
            yield Path(".words").read_text().split("\0")[:-1]
            go.write(b"\n")
    assert bash.returncode == 0


def _lamda(words):
    typed = Path(".typed").read_bytes() or stand_ins.TYPED.encode()
    with mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed))):
        assert main(words) == 0, shlex.join(["lamda", *words])


def _run_unless_shell(block, names):
    """A block that begins with a file's name in a comment is that file."""
    named = re.match(r"# (\w+\.(py|gin))\n", block.text)
    match block.language:
        case "python" if named:
            Path(named[1]).write_text(block.text)
        case "python":
            exec(compile(block.text, block.where, "exec"), names)
        case "gin":
            (file := Path(named[1] if named else "block.gin")).write_text(block.text)
            files = ["gin_configs/models/tiny.gin", "gin_configs/runs/pretrain.gin", str(file)]
            configure(files, ["MODEL_DIR=unused", "TRAIN_STEPS=1"])
        case "json":
            json.loads(block.text)
        case "text":
            assert not re.search(r"^(lamda|python) ", block.text, re.MULTILINE), "Mark commands as sh."
        case language:
            assert language in ("sh", "console", "csv"), f"Nothing runs {language}."


if __name__ == "__main__":
    demo, *chosen = sys.argv[1:]
    failed = []
    for guide in chosen or GUIDES:
        began = time.process_time()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                follow(guide, Path(demo).resolve(), Path(scratch))
            except AssertionError:
                traceback.print_exc()
                failed.append(guide)
        print(f"{guide} {'FAILED' if guide in failed else 'passed'} in {time.process_time() - began:.0f} CPU-seconds.")
    sys.exit(bool(failed))
