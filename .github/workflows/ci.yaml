name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      # No pip cache: it would keep a llama.cpp that was compiled for another runner's processor.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: .ci/run

  install-on-macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install a wheel in a clean environment
        run: |
          python -m pip wheel --no-deps --wheel-dir dist .
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --constraint constraints.txt dist/*.whl
      - name: Serve mini, away from the checkout
        working-directory: ${{ runner.temp }}
        run: |
          "$GITHUB_WORKSPACE/.ci/smoke" venv/bin/papagan serve --device cpu

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: docker build --build-arg DEVICE=cpu --tag papagan:cpu .
      - name: Serve mini from the image
        run: .ci/smoke docker run --rm --init --publish 127.0.0.1:8000:8000 --env PAPAGAN_MODEL=mini papagan:cpu
