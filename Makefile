# Each target sets up what it needs: packages in .venv, and OVN's programs in .ovn if PATH has none.
PYTHON ?= python3
BIN := .venv/bin
export RWCACHE_OVN_ROOT ?= $(CURDIR)/.ovn
# A compiled module hides its source, so a change to one of these needs a new build.
COMPILED := setup.cfg setup.py $(wildcard rwcache/_locking/*.py rwcache/_cache/*/*.py)
PACKED := $(shell find rwcache benchmarks -name '*.py' -o -name '*.yml' -o -name '*.css') setup.cfg setup.py
# Most tests wait for servers or timers, so there are more of them at a time than cores.
WORKERS ?= 6
# These start a process for nearly each test, and take longer than all the others together.
TOOL_TESTS := $(wildcard $(addprefix tests/functional/test_,alerts.py benchmark*.py cli*.py))
# The tests start hundreds of processes, which must not each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench test test-tools docs lint tox dist

bench: .venv/built.done
	$(BIN)/python -m benchmarks.contention $(ARGS)

test: .venv/test.done
ifdef ARGS
	$(BIN)/python -m pytest $(ARGS)
else
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal --schedules 60 \
		$(addprefix --ignore=,$(TOOL_TESTS))
	RWCACHE_PURE_PYTHON=1 $(BIN)/python -m pytest --numprocesses 2 -m traces --schedules 150 tests/unit
endif

test-tools: .venv/test.done
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal $(TOOL_TESTS)

docs: .venv/docs.done
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env docs build/docs
	@echo "The manual is in build/docs/index.html"

lint: .venv/tools.done
	$(BIN)/tox run -e lint,types

tox: .venv/dist.done
	$(BIN)/tox run $(ARGS)

dist: .venv/tools.done
	.ci/dist
	touch .venv/dist.done

.venv/dist.done: $(PACKED)
	$(MAKE) dist

.venv/made.done:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rwcache needs Python 3.11 or later: pass PYTHON=...")'
	$(PYTHON) -m venv .venv
	touch $@

.venv/built.done: $(COMPILED) .venv/made.done
	$(BIN)/pip install --quiet --editable '.[bench]'
	touch $@

.venv/test.done: .venv/built.done
	$(BIN)/pip install --quiet 'rwcache[test]' 'mypy~=2.5.0' 'pyright[nodejs]'
	touch $@

.venv/docs.done: .venv/built.done
	$(BIN)/pip install --quiet 'rwcache[docs]'
	touch $@

.venv/tools.done: .venv/made.done
	$(BIN)/pip install --quiet tox build twine auditwheel patchelf 'readme_renderer[md]'
	touch $@
