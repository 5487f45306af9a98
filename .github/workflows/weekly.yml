name: Other versions

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: Newest torch and Triton
            stack: torch # which brings the Triton that it was released with
          - name: Colab's versions
            stack: --torch-backend cu128 torch==2.11.0 triton==3.6.0 cuda-bindings==12.9.* numpy==2.1.*
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install this stack in place of the pinned one
        env:
          STACK: ${{ matrix.stack }}
        run: |
          read -ra stack <<< "$STACK"
          grep -vE '^(torch|triton)==' requirements.txt > "$RUNNER_TEMP/requirements.txt"
          python -m pip install uv
          uv pip install --system --no-cache "${stack[@]}" -r "$RUNNER_TEMP/requirements.txt"
          python -m pip list
      - run: python -m pytest -n 2 -m "not browser"
      - run: python -m warpup.book run
