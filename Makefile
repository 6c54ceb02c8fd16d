PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALLED := .venv/.installed
# With pip and the lock: other installers, or a range of versions, fetch a torch of several gigabytes.
PIP := $(BIN)/python -m pip install --disable-pip-version-check -c requirements.lock

.PHONY: demo install test test-quick lint lock schemas

demo: .venv/.worker
	$(BIN)/packhouse build examples/embeddings.yaml --out dist
	$(BIN)/packhouse run dist/executorch/Embeddings.pte --text "A dog chases a ball along the beach."

install: $(INSTALLED)

.venv/.worker: pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) -e '.[worker]'
	touch $@

$(INSTALLED): pyproject.toml requirements.lock workers/packhouse_workers/formats/litert/converter.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) -e '.[all,dev]'
	$(BIN)/python -m packhouse_workers.formats.litert.environment
	touch .venv/.worker $@

test: lint
	$(BIN)/python -m tests.support.servers install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --durations 15

test-quick: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m 'not slow'

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

# A test holds these copies to the code.
schemas: $(INSTALLED)
	for kind in config release; do $(BIN)/packhouse schema $$kind > docs/schemas/$$kind.json; done

# Pins what is installed in .venv.
lock:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock
