# Each target first installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest
# With more threads than cores, a thread that spins while it waits holds the very core that the others need.
CROWDED := OMP_WAIT_POLICY=passive
QUICK := "not (slow or long or compile or emulated or mutation or parallel or download or colab or lessons or graders or released or browser)"

.PHONY: train reason lessons site test test-slow test-long test-lessons test-site test-classroom test-released test-parallel test-cuda-compile test-emulator test-gpu test-models test-colab test-windows test-arm lint clean

train: .venv/base  ## train the tiny preset and print what it writes; ARGS="book.txt --steps 2000" passes options
	$(BIN)/minidl train $(ARGS)

reason: .venv/base  ## pretrain a small model, fine-tune it, and let GRPO teach it to show its working
	$(BIN)/python examples/reason.py $(ARGS)

lessons: .venv/lessons  ## copy the course to course/, and open it in JupyterLab
	$(BIN)/minidl course course --open

site: .venv/site  ## build the website and the slides into build/site; the first build runs every lesson
	$(BIN)/python -m website

test: .venv/dev  ## the tests that need neither a GPU nor the network
	$(CROWDED) NUMBA_NUM_THREADS=2 $(PYTEST) -n 2 --dist worksteal -m $(QUICK)

test-slow: .venv/dev  ## an install from a wheel, the tutorial, and the op table on threads and on a CPU without wide vectors
	$(CROWDED) $(PYTEST) -n 2 --dist worksteal -m slow
	$(CROWDED) NUMBA_NUM_THREADS=3 $(PYTEST) -n 2 --threaded tests/test_ops.py -k test_float32
	NUMBA_CPU_NAME=generic $(CROWDED) $(PYTEST) -n 2 tests/test_ops.py -k test_float32

test-long: .venv/dev  ## 50 kills, 5,000 interrupts, more seeds and an install from git; CI runs a shorter form of each
	$(CROWDED) $(PYTEST) -n 2 --dist worksteal -m long

test-lessons: .venv/dev  ## every notebook as handed out, and with its mistakes and solutions filled in
	$(CROWDED) $(PYTEST) -n 2 --dist worksteal -m lessons

test-site: .venv/browser  ## the website, the slides and JupyterLab, in Chromium; reuses the runs of test-lessons
	$(CROWDED) $(PYTEST) -n 2 --dist loadfile -m browser tests/website

test-classroom: .venv/dev  ## the graders, on solutions, handouts, mistakes and unruly submissions
	$(CROWDED) $(PYTEST) -n 2 --dist worksteal -m graders

test-released: .venv/dev  ## the first release's notebooks, assignments, public names and runs; needs the git history
	$(CROWDED) $(PYTEST) -n 2 --dist worksteal -m released

test-parallel: .venv/dev  ## every mode on 2 and 4 MPI ranks, against one process
	$(PYTEST) -m parallel

test-cuda-compile: .venv/cuda  ## compile every CUDA kernel for sm_75, sm_80 and sm_90, which needs no GPU
	$(PYTEST) -n 2 -m compile

test-emulator: .venv/dev  ## run every CUDA kernel on the emulator, and check that each barrier and bound is needed
	$(PYTEST) -n 2 -m "emulated or mutation"

test-gpu: .venv/cuda  ## the tests again, on an NVIDIA GPU
	$(PYTEST) -n 4 --device cuda -m $(QUICK)

test-models: .venv/dev  ## three published models against transformers; downloads 3 GB
	$(PYTEST) -m download

test-colab: .venv/dev  ## the documented install, on Colab's versions; MINIDL_TEST_PYTHON names a Python 3.12
	$(PYTEST) -m colab

test-windows: .venv/dev  ## train, resume, generate, emulate and grade under Wine; see tests/platforms/wine.sh
	tests/platforms/wine.sh -m pytest tests/platforms/journey.py

test-arm: .venv/dev  ## matmul, attention and the quantized product as compiled for an Apple M1, under qemu; see tests/platforms/arm.sh
	NUMBA_CPU_NAME=apple-m1 NUMBA_CPU_FEATURES= tests/platforms/arm.sh -m pytest tests/test_ops.py tests/test_cpu.py \
	  tests/test_quantized.py tests/test_workers.py \
	  -k "(test_float32 and (matmul or linear or attention)) or symmetric or registers or meets_the_contract or in_vectors"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv build dist *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || { \
	  echo "minidl needs Python 3.10 or later, and $(PYTHON) is older or missing. (The one that comes with macOS is older.)"; \
	  echo "Install one from https://www.python.org/downloads/, and name it: make PYTHON=python3.13 $(MAKECMDGOALS)"; \
	  exit 1; } >&2
	$(PYTHON) -m venv .venv

INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

.venv/base: setup.cfg | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/lessons: setup.cfg | $(BIN)/python
	$(INSTALL) ".[lessons]"
	touch $@

.venv/site: setup.cfg | $(BIN)/python
	$(INSTALL) ".[site]"
	touch $@

.venv/dev: setup.cfg | $(BIN)/python
	$(INSTALL) ".[dev]"
	touch $@

.venv/browser: .venv/dev
	$(INSTALL) ".[dev,lessons,site]" playwright
	touch $@

.venv/cuda: .venv/dev
	$(INSTALL) ".[dev,cuda]"
	touch $@
