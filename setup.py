from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="lamda-jax",
    version="0.1.0",
    description="LaMDA, Self-Correct and TOFU on one JAX stack",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    license_files=["LICENSE"],
    python_requires=">=3.11,<3.13",
    packages=[*find_packages(include=["lamda_jax*"]), "lamda_jax.gin_configs", "lamda_jax.tasks"],
    package_dir={"lamda_jax.gin_configs": "gin_configs", "lamda_jax.tasks": "tasks"},
    package_data={"lamda_jax": ["py.typed", "dialog/roles/*.json"], "lamda_jax.gin_configs": ["*/*.gin"]},
    include_package_data=False,
    entry_points={"console_scripts": ["lamda = lamda_jax.cli.main:main"]},
    install_requires=[
        "array-record>=0.10,<0.11",
        "datasets>=5.2,<6",
        "etils[epath]>=1.15,<2",
        "flax>=0.12.8,<0.13",
        "fsspec>=2026.1,<2028",
        "gcsfs>=2026.1,<2028",  # etils opens gs:// with it
        "gin-config>=0.5,<0.6",
        "google-crc32c>=1.7,<2",
        "httpx2>=2.18,<3",
        "huggingface-hub>=2.9,<3",
        "importlib-resources>=6,<8",  # TFDS imports it without asking for it
        "jax>=0.10.2,<0.12",  # flax.nnx 0.12 does not import on jax 0.12
        "jaxtyping>=0.3,<0.4",
        "jinja2>=3.1.6,<4",
        "markdown-it-py>=4,<5",
        "matplotlib>=3.9,<4",
        "ml-dtypes>=0.5,<0.8",
        "msgpack>=1,<2",
        "numpy>=2.2,<2.6",  # TensorFlow 2.22 does not import on numpy 2.6
        "optax>=0.2.9,<0.3",
        "orbax-checkpoint>=0.12.13,<0.13",
        "prompt-toolkit>=3.0.40,<4",
        "protobuf>=5,<8",
        "pyarrow>=21,<28",
        "sentencepiece>=0.2.3,<0.3",
        "seqio>=0.0.20,<0.1",
        "tantivy>=0.27,<0.28",
        "tensorboardx>=2.6,<3",
        "tensorflow>=2.22,<2.23",
        "tensorflow-datasets>=4.9.10,<5",
        "tensorflow-text>=2.22,<2.23",
        "tensorstore>=0.1.80,<0.2",
        "tokenizers>=0.22,<0.24",
        "tqdm>=4.66,<5",
    ],
    extras_require={
        "tpu": ["jax[tpu]"],  # bounded above, as jax
        "cuda": ["jax[cuda12]"],
        "torch": ["langcodes[data]>=3.5,<4", "torch>=2.6,<3", "transformers>=5,<6"],
        "eval": ["lm-eval>=0.4.13,<0.5"],
        "dev": [
            "accelerate>=1,<2",  # lm-eval's Hugging Face model, which tests compare ours with
            "build>=1,<2",
            "hypothesis>=6,<7",
            "import-linter>=2,<3",
            "mypy>=2,<3",
            "psutil>=6,<8",
            "pytest>=9,<10",
            "pytest-xdist>=3,<4",
            "ruff>=0.17,<0.18",
            "safetensors>=0.7,<0.9",
            "scikit-learn>=1.6,<2",
            "setuptools>=77,<85",
            "uv>=0.14,<0.15",
        ],
    },
)
