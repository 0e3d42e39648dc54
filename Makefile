PYTHON ?= python3
VENV ?= .venv
PINS ?= constraints.txt
BIN := $(VENV)/bin
TORCH := $(shell grep '^torch==' constraints.txt)
INSTALLED := $(VENV)/.installed
WITH_TOOLS := $(VENV)/.installed-tools

.PHONY: install demo test lint drill versions model

install: $(INSTALLED)

# PyPI's torch for Linux brings gigabytes of CUDA. Without a GPU, take the CPU build: from a mirror that pip is
# configured with, or else from PyTorch's own index.
$(INSTALLED): pyproject.toml $(PINS)
	$(PYTHON) -m venv $(VENV)
	if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		$(BIN)/pip install -q --no-deps '$(TORCH)+cpu' 2>/dev/null || \
		$(BIN)/pip install -q --no-deps '$(TORCH)+cpu' --index-url https://download.pytorch.org/whl/cpu || \
		echo "Found no CPU build of torch, so PyPI's is taken."; \
	fi
	$(BIN)/pip install -q -c $(PINS) -e .
	touch $@

$(WITH_TOOLS): $(INSTALLED)
	$(BIN)/pip install -q -c $(PINS) -e '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/prostaray demo

test: $(WITH_TOOLS)
	$(BIN)/pytest

lint: $(WITH_TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The slow failure and cluster tests, which `make test` only samples.
drill: $(WITH_TOOLS)
	$(BIN)/pytest -m drill

# The tests on the lowest versions that pyproject.toml allows, and on Python 3.13.
versions:
	$(MAKE) test VENV=.venv-lowest PINS=.venv-lowest.txt
	$(MAKE) test VENV=.venv-3.13 PYTHON=python3.13

.venv-lowest.txt: pyproject.toml
	sed -nE 's/^    "([A-Za-z0-9_-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' $< > $@

# Rebuilds the packaged model: make model DATA=promise12/with-zones.csv
# Only DICOM says that it is T2, so the last line does.
model: $(INSTALLED)
	$(BIN)/prostaray train mr '$(DATA)' --learn pz=1,tz=2 --out runs/packaged --preset best
	cp runs/packaged/model/model.safetensors prostaray/runs/packaged/
	sed '/"channels"/{n;s/""/"T2"/;}' runs/packaged/model/model.json > prostaray/runs/packaged/model.json
