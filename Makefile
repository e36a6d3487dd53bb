PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
WITH_TOOLS := .venv/installed-dev
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test install

run: $(INSTALLED)
	$(BIN)/pleura demo

# Each test process gets one core, so it runs one thread.
test: $(WITH_TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

install: $(INSTALLED)

# The version is checked first, because a .venv keeps the Python that made it.
# The pip that comes with Python 3.11 cannot resolve MONAI Label's requirements.
$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' || \
		{ echo "Pleura needs Python 3.11 or 3.12. Name one, as in: make run PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(PIP) --editable ".[reports,cluster]"
	touch $@

$(WITH_TOOLS): $(INSTALLED)
	$(PIP) --editable ".[dev,reports,cluster]"
	touch $@
