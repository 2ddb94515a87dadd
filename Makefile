PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/installed-demo
	$(BIN)/python jobs/sample_photos.py demo/photos
	$(BIN)/cbir index demo/photos --to demo/index
	$(BIN)/cbir query demo/index demo/photos/cat/whole.jpg -k 6

test: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
