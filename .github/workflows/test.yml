---
name: Test
"on":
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
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the upgrade test runs an earlier release
      - name: Make room for the test hosts, each with its own vLLM
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache
      - name: Let Ubuntu make Debian hosts
        run: sudo apt-get update && sudo apt-get install -y debian-archive-keyring
      - name: Test
        run: sudo make test
