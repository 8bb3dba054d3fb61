STUDY     ?=
DEVICE    ?= auto
OUT       ?= runs/bench
CLAIMS    ?=
REPORT    ?= reports/latest
BASELINE  ?= runs/baseline
VERDICT   ?= runs/regress
BASE      ?=
BASE_VENV ?=
VENV      ?= .venv
PYTHON    ?= python3
RUNS      ?=
COMPARED  ?= reports/compare
STAGES    ?=
ARGS      ?=

# Make leaves a ~ alone, and so does the shell inside quotes.
ENV       := $(patsubst ~/%,$(HOME)/%,$(VENV))
BASE_ENV  := $(patsubst ~/%,$(HOME)/%,$(BASE_VENV))
PY        := $(ENV)/bin/python
INSTALLED := $(ENV)/.trainlab-installed
PINNED    := $(ENV)/.trainlab-pinned
LOWEST    := .tools/lowest

INTERLEAVED = $(if $(BASE),--base "$(BASE)") $(if $(BASE_VENV),--base-venv "$(BASE_VENV)")
AGAINST     = $(or $(strip $(INTERLEAVED)),--baseline "$(BASELINE)")
# In each process, pytest would rewrite the asserts of every package that has a plugin.
IN_PARALLEL = --disable-plugin-autoload -p xdist -p hypothesispytest \
              -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.DEFAULT_GOAL := help
.PHONY: help install bench report compare reference reproduce baseline regress gate-rates search-rates script-rates ranking speed gpu-check test test-scripts test-browser test-gpu test-lowest lint pins

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile
	@echo
	@echo 'STUDY="$(STUDY)" DEVICE=$(DEVICE) OUT=$(OUT) REPORT=$(REPORT) VENV=$(VENV)'
	@echo 'With no STUDY: grid, equal-updates and resnet-vs-odenet, and on CUDA also throughput.'
	@echo 'BASELINE=$(BASELINE) VERDICT=$(VERDICT); for baseline and regress, STUDY defaults to gate.'
	@echo 'CLAIMS="$(CLAIMS)"; for reproduce, OUT is runs/reproduce and REPORT is reports/claims.'
	@echo 'RUNS="$(RUNS)" COMPARED=$(COMPARED)'
	@echo 'STAGES="$(STAGES)"; for gpu-check, OUT is runs/gpu-check.'
	@echo 'ARGS= passes further options to trainlab or pytest.'

install: $(INSTALLED) ## Install trainlab and its pinned dependencies into VENV

bench: install ## Train and time STUDY on DEVICE, keep the tables in OUT, and write the report
	@$(PY) -m trainlab bench $(STUDY) --device $(DEVICE) --out "$(OUT)" --report "$(REPORT)" $(ARGS)

report: install ## Write the report again from the tables in OUT, without training
	@$(PY) -m trainlab report "$(OUT)" --out "$(REPORT)" $(ARGS)

compare: install ## Compare the results folders in RUNS, oldest first, into COMPARED
	@test $(words $(RUNS)) -ge 2 || \
	{ echo 'Name two or more results folders, as in make compare RUNS="runs/a runs/b"' >&2; exit 2; }
	@$(PY) -m trainlab report $(RUNS) --out "$(COMPARED)" $(ARGS)

reference: install ## Redraw reports/reference; ARGS=DIR takes that run's tables, and draws only its report
	@$(PY) -m benchmarks.reference $(ARGS)

reproduce: OUT = runs/reproduce
reproduce: REPORT = reports/claims
reproduce: install ## Run the published experiments, or only CLAIMS, and judge them; ARGS=--full
	@$(PY) -m trainlab reproduce $(CLAIMS) --device $(DEVICE) --out "$(OUT)" --report "$(REPORT)" $(ARGS)

baseline: install ## Train and time STUDY afresh, and store it as BASELINE
	@$(PY) -m trainlab baseline $(STUDY) --device $(DEVICE) --out "$(BASELINE)" $(ARGS)

regress: install ## Gate STUDY against BASELINE, the git ref BASE or the environment BASE_VENV
ifneq ($(BASE_VENV),)
	@# Only once: installing again would move a pinned environment to the new pins.
	@test ! -x $(BASE_ENV)/bin/python -o -e $(BASE_ENV)/.trainlab-installed || \
	$(MAKE) --no-print-directory install VENV=$(BASE_ENV)
endif
	@$(PY) -m trainlab regress $(STUDY) --device $(DEVICE) --out "$(VERDICT)" $(AGAINST) $(ARGS)

gate-rates: install ## Measure how often the gate is wrong, for over an hour; ARGS=quiet picks one part
	@$(PY) -m benchmarks.gate $(ARGS)

search-rates: install ## Measure the search on its stored table; ARGS=real trains, for five minutes
	@$(PY) -m benchmarks.search $(ARGS)

script-rates: install ## Measure check and regress on scripts, for an hour; ARGS=findings picks one part
	@$(PY) -m benchmarks.scripts $(ARGS)

ranking: install ## ARGS=baselines trains those that rank ships; also controls, or reference
	@$(PY) -m benchmarks.ranking $(ARGS)

speed: install ## Measure trainlab against other loops, for half an hour; ARGS=grid picks one part
	@$(PY) -m benchmarks.speed --device $(DEVICE) $(ARGS)

gpu-check: OUT = runs/gpu-check
gpu-check: install ## Accept a new card in nine minutes, or run only STAGES; DEVICE=cpu rehearses
	@$(PY) -m benchmarks.gpu_check $(STAGES) --device $(DEVICE:auto=cuda) --out "$(OUT)" $(ARGS)

test: install ## Run the tests, which need no GPU and download nothing
	$(PY) -m pytest $(IN_PARALLEL) $(ARGS)

test-scripts: install ## Run real scripts under check, regress and bisect; they fail without actionlint
	$(PY) -m pytest $(IN_PARALLEL) --dist load tests/scripts $(ARGS)

test-browser: install ## Drive the report in Chromium or Chrome; they fail without one
	$(PY) -m pytest tests/browser $(ARGS)

test-gpu: install ## Run the tests that need a GPU; they fail without one
	$(PY) -m pytest tests/gpu $(ARGS)

test-lowest: $(LOWEST)/lowest.txt ## Run the tests on the oldest versions that pyproject.toml allows
	$(LOWEST)/bin/python -m pytest $(IN_PARALLEL) $(ARGS)

lint: install ## Run ruff, mypy and import-linter
	$(PY) -m tox run -q -e ruff,mypy,imports

pins: install ## Write what VENV holds to constraints.txt
	$(PY) -m pip freeze --exclude-editable > constraints.txt

# An environment made here gets the pinned versions. One that existed keeps its own PyTorch.
$(INSTALLED): pyproject.toml constraints.txt
	@test -x $(PY) || $(PYTHON) -I trainlab/supported.py
	@test -x $(PY) || { mkdir -p $(ENV) && touch $(PINNED) && $(PYTHON) -m venv $(ENV); }
	@$(PY) -m pip --version > /dev/null 2>&1 || $(PY) -m ensurepip
	@echo "Installing into $(ENV). With PyTorch, that can take a few minutes." >&2
	@if test -e $(PINNED); then cat constraints.txt; \
	else $(PY) -m pip list --format=freeze | sed -n '/^torch==/p'; fi > $@.constraints
	$(PY) -m pip install --quiet --constraint $@.constraints --editable '.[dev]'
	@mv $@.constraints $@

$(LOWEST)/lowest.txt: pyproject.toml
	test -x $(LOWEST)/bin/python || $(PYTHON) -m venv $(LOWEST)
	sed -n '/^dependencies/,/^test/s/.*"\([a-z0-9-]*\)>=\([0-9a-z.]*\)".*/\1==\2/p' $< > $@.draft
	$(LOWEST)/bin/python -m pip install --quiet --constraint $@.draft --editable '.[test]'
	mv $@.draft $@
