PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# The version that the project is tested with. `make TORCH=torch ...` takes the newest.
TORCH ?= torch==2.13.0

.PHONY: demo test bench reference kills

demo: $(VENV)/.installed
	mkdir -p demo
	cd demo && "$(BIN)/c2b-bench" generate rte --mesh 10
	cd demo && "$(BIN)/c2b-bench" run --problem rte --sizes 36,144 --seeds 3 \
		--model c2bnet --model pcanet --model kernel --model ridge

test: $(VENV)/.installed-test
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/pytest" -q -n auto --maxprocesses 4 --dist worksteal

bench: $(VENV)/.installed-peers
	"$(BIN)/python" solvers/run_all.py
	"$(BIN)/python" baselines/training_speed.py
	"$(BIN)/python" baselines/scale.py

reference: $(VENV)/.installed-test
	"$(BIN)/python" baselines/make_reference.py
	"$(BIN)/python" baselines/publish_reference.py
	"$(BIN)/python" baselines/referee.py

kills: $(VENV)/.installed-test
	"$(BIN)/python" tests/faults/campaign.py

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/pip" install -q "$(TORCH)" -e .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	"$(BIN)/pip" install -q "$(TORCH)" -e ".[$*,cluster,fno]"
	touch $@
