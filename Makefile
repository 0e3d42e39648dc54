PYTHON ?= python3
BIN := .venv/bin
TORCH := $(shell grep '^torch==' constraints.txt)
INSTALLED := .venv/.installed

.PHONY: install demo test lint drill model

install: $(INSTALLED)

# PyPI's torch for Linux brings gigabytes of CUDA. Without a GPU, take the CPU build: from a mirror that pip is
# configured with, or else from PyTorch's own index.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		$(BIN)/pip install -q --no-deps '$(TORCH)+cpu' 2>/dev/null || \
		$(BIN)/pip install -q --no-deps '$(TORCH)+cpu' --index-url https://download.pytorch.org/whl/cpu; \
	fi
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/prostaray demo

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The slow failure and cluster tests, which `make test` only samples.
drill: $(INSTALLED)
	$(BIN)/pytest -m drill

# Rebuilds the packaged model: make model DATA=promise12/with-zones.csv
# Only DICOM says that it is T2, so the last line does.
model: $(INSTALLED)
	$(BIN)/prostaray train mr '$(DATA)' --learn pz=1,tz=2 --out runs/packaged --preset cpu
	cp runs/packaged/model/model.safetensors prostaray/runs/packaged/
	sed '/"channels"/{n;s/""/"T2"/;}' runs/packaged/model/model.json > prostaray/runs/packaged/model.json
