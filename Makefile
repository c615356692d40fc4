PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint

demo: $(INSTALLED) out/coffee.png
	$(BIN)/python infer.py out/coffee.png data output=out/demo stages=true

test: $(INSTALLED)
	$(BIN)/python -m pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

out/coffee.png: | $(INSTALLED)
	mkdir -p out
	$(BIN)/python -c "import skimage.data, skimage.io; skimage.io.imsave('$@', skimage.data.coffee())"
