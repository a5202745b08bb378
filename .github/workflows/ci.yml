name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: sudo --preserve-env env "PATH=$PATH" bash .ci/run

  macos:
    # Apple silicon. GitHub has retired macOS 14, the oldest version that Titan supports.
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      # The tests that need Linux's network namespaces or Vulkan skip here, which CI=true would count as failures.
      - run: env -u CI npm test
