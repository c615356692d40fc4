PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint benchmark

demo: $(INSTALLED) out/coffee.png
	$(BIN)/python infer.py out/coffee.png data output=out/demo stages=true

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Uses a GPU if there is one; ROUNDS should then be 20 or more, and MEMORY 1000.
PHOTOS ?= data
CLUTTERED ?= data
ROUNDS ?= 2
MEMORY ?= 100
benchmark: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable ".[benchmarks]"
	$(BIN)/python -m pytest --quiet tests/test_devices.py tests/test_render.py
	$(BIN)/python benchmarks/asv_search.py
	$(BIN)/python benchmarks/spaces.py
	$(BIN)/python benchmarks/inference.py "$(PHOTOS)" --cluttered "$(CLUTTERED)" --rounds $(ROUNDS)
	$(BIN)/python benchmarks/inference.py "$(PHOTOS)" --memory $(MEMORY)
	$(BIN)/python benchmarks/operators.py "$(PHOTOS)"
	$(BIN)/python benchmarks/commands.py "$(PHOTOS)"

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

out/coffee.png: | $(INSTALLED)
	mkdir -p out
	$(BIN)/python -c "import skimage.data, skimage.io; skimage.io.imsave('$@', skimage.data.coffee())"
