name: test

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12"]
    env:
      LAMDA_CHROMIUM: /usr/bin/google-chrome # The runner's image has it.
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install, with PyTorch's CPU build, which is gigabytes smaller
        run: |
          make install
          .venv/bin/uv pip install --python .venv/bin/python --torch-backend cpu "$(sed -n 's/^TORCH := //p' Makefile)"
      - run: .ci/run
