# docs/site.md describes these targets.

# Each target sets up .venv with BASE_PYTHON. `make TARGET PYTHON=python3` instead uses that
# interpreter as it is, and installs nothing.
BASE_PYTHON = python3
PYTHON = .venv/bin/python
SETUP = $(if $(filter file,$(origin PYTHON)),.venv/.installed)

CHAPTER =
JOBS = 1
PORT = 8000
export CHAPTER JOBS PORT
# Some images set this, and then each of the many processes would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
export PYTHONPATH := $(CURDIR)/kernels$(if $(PYTHONPATH),:$(PYTHONPATH))

BOOK = $(PYTHON) -m warpup.book
BROWSER_TESTS = $(PYTHON) -m pytest -n 2 --dist loadgroup -m browser

.PHONY: book serve lab lint test test-axe test-gpu clean

book: $(SETUP)
	$(BOOK) build --chapter "$$CHAPTER"

serve: book
	$(BOOK) serve --port "$$PORT"

# A rented GPU is often a container in which root is the only user.
lab: $(SETUP)
	$(BOOK) export
	$(PYTHON) -m jupyterlab --allow-root notebooks

lint: $(SETUP)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command as main; main()'

test: lint
	$(PYTHON) -m pytest -n 2 -m "not browser"
	$(BOOK) build
	$(BROWSER_TESTS)

test-axe: book
	npm install --silent --no-save --prefix _build axe-core@4
	$(BROWSER_TESTS) -k axe --axe=_build/node_modules/axe-core/axe.min.js

test-gpu: $(SETUP)
	$(PYTHON) -m pytest -n "$$JOBS" --require-gpu -m "not browser" \
		--ignore tests/book --ignore tests/browser --ignore-glob "*/test_page.py"
	$(BOOK) run --chapter "$$CHAPTER" --jobs "$$JOBS"

clean:
	rm -rf _build

.venv/.installed: requirements.txt pyproject.toml
	@test -x .venv/bin/pip || $(BASE_PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "The book needs Python 3.11 or newer. Name one: make BASE_PYTHON=python3.12"; exit 1; }
	test -x .venv/bin/pip || $(BASE_PYTHON) -m venv .venv
	.venv/bin/python -m pip install -r requirements.txt
	touch $@
