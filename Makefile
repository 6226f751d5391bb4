# Each target installs what it needs into a virtual environment of its own making.
PYTHON ?= python3
OLDEST_PYTHON ?= PYENV_VERSION=3.9 python3.9
BIN := .venv/bin
# A Spark test mostly waits on the JVM, so more processes than cores still pay.
PYTEST := -m pytest -n 3 --dist loadfile

export SPARK_LOCAL_IP ?= 127.0.0.1

.PHONY: demo test test-cluster test-oldest lint lab bench java

demo: java .venv/has-demo
	$(BIN)/python examples/flights.py

test: java lint
	$(BIN)/python $(PYTEST) -m "not cluster"

test-cluster: java .venv/has-dev
	$(BIN)/python -m pytest -m cluster

test-oldest: java .venv-oldest/has-test
	.venv-oldest/bin/python $(PYTEST) -m "not cluster" --ignore tests/manual
	.venv-oldest/bin/python -m pytest -m cluster --ignore tests/manual

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: java .venv/has-lab
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab --ip 127.0.0.1 $(LAB_OPTIONS) notebooks

bench: java .venv/has-bench
	$(BIN)/python -m benchmarks.run $(WORKLOADS)

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
		echo "Java is missing, and Spark needs it. Install Java 17 or 21 (on Debian or Ubuntu:"; \
		echo "apt-get install openjdk-17-jre-headless), or point JAVA_HOME at it."; exit 1; } >&2

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

.venv-oldest/has-test: pyproject.toml
	$(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --disable-pip-version-check ".[test]" "pyspark==3.5.*"
	.venv-oldest/bin/pip uninstall --quiet --yes sparkjoins
	@touch $@
