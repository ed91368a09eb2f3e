.PHONY: setup demo test docs

setup:
	@sh scripts/setup.sh

demo: setup
	.venv/bin/docengine demo demo

# The tests start many commands, each of which would compile torch anew if it could not keep the bytecode.
test: export PYTHONDONTWRITEBYTECODE =
test:
	@sh scripts/setup.sh --tests
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python scripts/reference.py --check
	OMP_NUM_THREADS=1 .venv/bin/pytest -n 2 --dist loadfile

docs: setup
	.venv/bin/python scripts/reference.py
