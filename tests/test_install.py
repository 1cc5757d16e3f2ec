import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.data.corpora import write_corpus

ROOT = Path(__file__).parents[1]


def test_the_wheel_alone_has_what_it_needs_and_trains_outside_the_checkout(tmp_path):
    """The dependencies come from uv's cache, which `make test` has filled."""

    def run(*words):
        outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        result = subprocess.run(words, cwd=tmp_path, env=outside, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    for name in ("lamda_jax", "gin_configs", "tasks"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir=dist", "source")
    shutil.rmtree(tmp_path / "source")
    uv, python = (sys.executable, "-m", "uv", "--offline"), "--python=venv/bin/python"
    run(*uv, "venv", f"--python={sys.executable}", "venv")
    run(*uv, "pip", "install", python, f"--constraints={ROOT}/constraints.txt", *tmp_path.glob("dist/*.whl"))
    run(*uv, "pip", "check", python)

    write_corpus(tmp_path / "corpus")
    files = [f"--gin_file=gin_configs/{name}.gin" for name in ("models/tiny", "runs/pretrain")]
    bindings = [f"--gin.{one}" for one in ("CORPUS_DIR=corpus", "MODEL_DIR=run", "TRAIN_STEPS=2", "VOCAB_SIZE=600")]
    assert json.loads(run("venv/bin/lamda", "train", *files, *bindings, "--json"))["step"] == 2
    run("venv/bin/python", "-c", "from lamda_jax.dialog.roles import read_role; read_role('everest')")
    page = "lamda_jax/serving/page"
    installed = {path.name for path in tmp_path.glob(f"venv/lib/*/site-packages/{page}/*")}
    assert installed == {path.name for path in (ROOT / page).iterdir()}
