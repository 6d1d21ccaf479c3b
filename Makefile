# Every target sets up .venv first. All but test-versions and test-cluster need Python 3.11 and nothing else.
PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
VERSIONS_TEST := tests/test_install.py::test_versions
export NO_GCE_CHECK := true
# Else every process that a test starts would compile Beam and TensorFlow from source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-versions test-cluster lint install metadata pins

demo: install
	$(BIN)/voxelbeam demo

test: install
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: install
	$(BIN)/pytest -n 2 --dist worksteal -m slow --deselect $(VERSIONS_TEST)

# The newest is the last that TensorFlow has wheels for. Each is a path, or a version that uv finds or fetches.
test-versions: export LOWEST_PYTHON ?= 3.11
test-versions: export NEWEST_PYTHON ?= 3.14
test-versions: install
	$(BIN)/pytest -n 2 $(VERSIONS_TEST)

# Needs Linux, Java 17, Maven and iproute2. ENGINES="flink spark prism" runs the others too; Prism needs Go.
test-cluster: install
	PATH="$(abspath $(BIN)):$$PATH" tests/cluster/run.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt \
		--group dev --editable ".[tf,dataflow]"

metadata: install
	$(BIN)/python -m voxelbeam.cli.flex_metadata > deploy/metadata.json

# ARG BEAM in deploy/Dockerfile must then follow the pin of apache-beam.
pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --universal --upgrade --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
