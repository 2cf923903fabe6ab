# Every target sets up what it needs in .venv.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Or Ansible holds its progress back from a pipe.
export PYTHONUNBUFFERED := 1
# The tests start Python thousands of times.
unexport PYTHONDONTWRITEBYTECODE

SCENARIOS := $(patsubst molecule/%/molecule.yml,%,$(wildcard molecule/*/molecule.yml))
# While the first builds real vLLM, those that need none go ahead. The short ones come last, and fill the gaps.
FIRST := default hardware source known_good fleet daily on_demand
LONG := $(addprefix scenario-,$(FIRST) $(filter-out $(FIRST),$(SCENARIOS)))
SHORT := packaging unit programs browser
# Nothing in them has a time limit, so they can live on what the others leave.
PATIENT := lint sanity
ALL_CHECKS := $(LONG) demo-trixie upstream $(SHORT) $(PATIENT)
# Two at a time: one leaves a core idle, and more starve the real servers' starts. Workers would only add their cost.
SIDE_BY_SIDE := --jobs=2 --output-sync=target --keep-going WORKERS=0
WORKERS := auto
PARALLEL := .venv/bin/pytest --numprocesses=$(WORKERS) --maxprocesses=4 --dist=worksteal
DEMO := .venv/bin/ansible-playbook -i inventories/demo site.yml
QUESTION := {"messages": [{"role": "user", "content": "What is the weather in Paris?"}], "temperature": 0, \
	"tools": [{"type": "function", "function": {"name": "get_weather", "description": "Get the weather in a city", \
	"parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}}}]}

.PHONY: help demo demo-stop test test-foreground test-background lint sanity unit programs browser packaging upstream gpu scenario test-all all-checks demo-trixie bench docs

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12

demo: .venv/.product ## Serve a small model on 127.0.0.1:8000
	@scripts/demo-compiler
	$(DEMO)
	@echo 'Stop the server with `make demo-stop`. Ask it for a tool call with:'
	@echo "curl -s http://127.0.0.1:8000/v1/chat/completions -H 'Content-Type: application/json' -d" \''$(QUESTION)'\'

demo-stop: .venv/.product ## Stop the demo, and keep its downloads
	$(DEMO) -e demo_state=stopped

test: .venv/.dev ## What each push runs: every promise of the README
	$(MAKE) --jobs --keep-going test-foreground test-background

test-foreground:
	$(MAKE) $(SIDE_BY_SIDE) $(LONG) $(SHORT)

test-background:
	nice -n 19 $(MAKE) $(SIDE_BY_SIDE) $(PATIENT)

lint: .venv/.dev ## ruff, mypy, import-linter and ansible-lint
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache --no-logo
	.venv/bin/ansible-lint

sanity: .venv/.dev ## ansible-test sanity
	scripts/sanity

unit: .venv/.dev ## The unit tests
	$(PARALLEL) -m 'not programs'

programs: .venv/.dev ## Our code with real uv, git, Ansible and the hub's client
	$(PARALLEL) -m programs

browser: .venv/.dev ## The report and the manual in Chromium
	.venv/bin/pytest tests/browser

packaging: .venv/.dev ## Install the collection in each of its forms
	.venv/bin/pytest tests/packaging

upstream: .venv/.dev ## Hold our knowledge against releases of vLLM, torch and FlashInfer
	.venv/bin/pytest tests/upstream

gpu: .venv/.dev ## Test against this machine's own GPU; see docs/explanation/tested.md
	.venv/bin/pytest -n0 tests/gpu

scenario: ## One Molecule scenario, with its slow tests: make scenario S=NAME
	$(if $(filter $(S),$(SCENARIOS)),,$(error Name a scenario with S=NAME. There are: $(SCENARIOS)))
	PYTEST_ADDOPTS="-m ''" $(MAKE) scenario-$(S)

scenario-%: .venv/.dev
	.venv/bin/molecule test -s $*

test-all: .venv/.dev ## What runs each night: also the slow tests, and those against upstream's releases
	PYTEST_ADDOPTS="-m ''" $(MAKE) $(SIDE_BY_SIDE) $(ALL_CHECKS)

all-checks:
	@echo $(ALL_CHECKS)

demo-trixie: .venv/.dev
	.venv/bin/pytest tests/rig

docs: .venv/.dev ## Write the manual's generated pages, and serve it on 127.0.0.1:8080
	.venv/bin/python -m scripts.reference
	.venv/bin/zensical serve --dev-addr 127.0.0.1:8080

bench: .venv/.dev ## Measure what a run costs; one part alone: make bench PARTS=runs
	.venv/bin/python -m tests.bench $(PARTS)

.venv/.product: pyproject.toml
	@scripts/make-venv
	@touch $@

# Ansible takes a quarter less time in a distribution's optimised Python than in one that pyenv has built.
SYSTEM_PYTHON := /usr/bin/python3 -c 'import sys; sys.version_info < (3, 11) or print(sys.executable)' 2>/dev/null
.venv/.dev: export PYTHON ?= $(shell $(SYSTEM_PYTHON))
.venv/.dev: pyproject.toml
	@scripts/make-venv --group dev
	@touch $@ .venv/.product
