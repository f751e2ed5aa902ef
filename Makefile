# Each target sets up what it needs: packages in .venv, and OVN's programs in .ovn if PATH has none.
PYTHON ?= python3
BIN := .venv/bin
export RWCACHE_OVN_ROOT ?= $(CURDIR)/.ovn
# A compiled module hides its source, so a change to one of these needs a new build.
BUILT_FROM := setup.cfg setup.py $(wildcard rwcache/_locking/*.py rwcache/_cache/*.py)

.PHONY: bench test lint tox

bench: .venv/bench.done
	$(BIN)/python -m benchmarks.contention $(ARGS)

test: .venv/test.done
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/tools.done
	$(BIN)/tox run -e lint,types

tox: .venv/tools.done
	$(BIN)/tox run $(ARGS)

.venv/made.done:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rwcache needs Python 3.11 or later: pass PYTHON=...")'
	$(PYTHON) -m venv .venv
	touch $@

.venv/bench.done: $(BUILT_FROM) .venv/made.done
	$(BIN)/pip install --quiet --editable '.[bench]'
	touch $@

.venv/test.done: $(BUILT_FROM) .venv/made.done
	$(BIN)/pip install --quiet --editable '.[bench,test]' 'mypy~=2.5.0'
	touch $@

.venv/tools.done: .venv/made.done
	$(BIN)/pip install --quiet tox
	touch $@
