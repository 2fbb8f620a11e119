# Each target sets up .venv as far as it needs. A sourced ROS is used; without one, the ROS wheels.
PYTHON ?= python3
BIN := .venv/bin

ifdef ROS_DISTRO
  FLAVOUR := $(ROS_DISTRO)
  VENV_FLAGS := --system-site-packages
  # Ubuntu's compiled Python packages, which ROS uses, are built for NumPy 1.
  INSTALL = $(BIN)/pip install --quiet 'numpy<2' --editable '.[$(1)]'
else
  FLAVOUR := wheels
  INSTALL = $(BIN)/pip install --quiet --editable '.[ros,$(1)]'
endif

.PHONY: demo test lint bench

demo: .venv/has-demo
	@out="out/demo_$$(date +%Y-%m-%d_%H%M%S)"; set -e; \
	export ROS_AUTOMATIC_DISCOVERY_RANGE="$${ROS_AUTOMATIC_DISCOVERY_RANGE:-LOCALHOST}"; \
	$(BIN)/kitti-carla record --carla embedded --frames 100 --layouts odometry,object --out "$$out"; \
	$(BIN)/kitti-carla check "$$out"

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses 3 $(PYTEST_ARGS)

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python benchmarks/pipeline.py

.venv/for-$(FLAVOUR):
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 13))' || \
	  { echo "The CARLA client needs Python 3.10 to 3.12: make PYTHON=python3.12"; exit 1; }
	@! ls .venv/for-* >/dev/null 2>&1 || \
	  { echo ".venv was made for another ROS, and the two cannot mix: rm -r .venv"; exit 1; }
	$(PYTHON) -m venv $(VENV_FLAGS) .venv
	@touch $@

EXTRAS_demo := odometry
EXTRAS_bench := bench
EXTRAS_test := test,lint,bench,odometry,foxglove,campaign,detect

.venv/has-%: setup.py .venv/for-$(FLAVOUR)
	@echo "Installing into .venv; the first time takes a minute or two."
	$(call INSTALL,$(EXTRAS_$*))
	@# TrackEval asks for the OpenCV with a GUI, which would overwrite the headless one.
	$(if $(filter test,$*),$(BIN)/pip install --quiet --no-deps trackeval)
	@touch $@
