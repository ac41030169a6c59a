# Every target first sets up what it lacks: see scripts/setup.sh.

export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH)
# The tests start hundreds of processes, which must not each compile the source again.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
SETUP := bash scripts/setup.sh

.PHONY: help demo test quick lint test-lowest test-live chaos soak bench constraints
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z.-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: ## Kill a worker in mid-refund, and see the refund paid once; needs no key
	@$(SETUP) python redis
	@$(BIN)/stepwell demo

test: lint ## Lint, then run the tests; ARGS go to pytest
	@$(SETUP) redis postgres chromium firefox compose chat-clients
	$(BIN)/pytest -n 4 --dist loadfile $(ARGS)

quick: lint ## Lint, then test the state machine, the definitions and each Redis script
	@$(SETUP) redis
	$(BIN)/pytest -n 2 tests/shared tests/formats $(wildcard tests/broker/*/test_script*.py) \
		$(addprefix tests/broker/,dispatcher leases submit sessions/test_managed.py) $(ARGS)

lint: ## Check style, types and the layering of imports, and the console's JavaScript
	@$(SETUP) python-test biome
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	biome lint --error-on-warnings

test-lowest: ## Run the tests on the lowest versions that pyproject.toml allows
	@$(SETUP) python redis postgres biome chromium firefox compose chat-clients
	bash scripts/lowest.sh $(ARGS)

test-live: ## Run the tests that need a real model, on llama.cpp
	@$(SETUP) python-test redis
	bash scripts/live.sh $(ARGS)

chaos: ## Run mixed agents while workers and Redis are killed, and audit the result
	@$(SETUP) python-test redis postgres
	$(BIN)/python -m tests.chaos $(ARGS)

soak: ## Run the long trials: a backlog, leaks, stalls, crowds, an upgrade, fresh installs and failovers
	@$(SETUP) python-test redis postgres
	SOAK=1 $(BIN)/pytest -s --timeout 0 tests/faults -k "no_duplicates or no_memory or in_silence or redis_is_held or a_crowd"
	SOAK=1 $(BIN)/pytest -rs --timeout 0 tests/upgrade tests/install
	SOAK=1 $(BIN)/pytest --timeout 0 tests/chaos -k failover

bench: ## Measure Stepwell beside its peers
	@$(SETUP) python-test redis
	$(BIN)/python -m benchmarks $(ARGS)

.env: ## Write random secrets for docker-compose.yml
	@umask 077; for name in REDIS_PASSWORD POSTGRES_PASSWORD FLOWER_PASSWORD SERVER_TOKEN; do \
		echo "$$name=$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"; done > $@
	@echo "Wrote .env"

constraints: ## Pin the newest version of every dependency in constraints.txt
	@$(SETUP) python
	bash scripts/pin.sh
