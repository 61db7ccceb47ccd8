PYTHON ?= python3
VENV ?= .venv
RUN = PATH="$(abspath $(VENV))/bin:$$PATH"
# Whole checks that look for a cause, and the op tracers.
DIAGNOSIS = $(patsubst %,tests/e2e/test_%.py,diagnosis python_causes replay unlike_runs)
TRACERS = $(wildcard tests/e2e/test_tracer*.py)

.PHONY: demo test test-action test-diagnosis lint lint-workflows docs golden locks

# Checks a bundled example: on the GPU if there is one, else on the CPU. The report names the device.
demo: $(VENV)/.examples
	$(RUN) gpu-repro check examples/recommender/gpu-repro.yml

# Hundreds of processes load the package, and those of a run write no bytecode for the next.
test: $(VENV)/.dev
	$(RUN) python -m compileall -q runner
	$(RUN) pytest -n 3 --dist loadscope $(addprefix --ignore=,tests/action $(DIAGNOSIS) $(TRACERS)) $(ARGS)

# Containers and the Action. Most of these tests skip without root, Docker, act and Gitea: see .ci/run.
test-action: $(VENV)/.dev
	$(RUN) python -m compileall -q runner
	$(RUN) tests/rig/with-engine pytest -n 3 --dist loadscope tests/action $(ARGS)

# The tests that `test` leaves out for their time. They include the scripts under tests/specimens.
test-diagnosis: $(VENV)/.dev
	$(RUN) python -m compileall -q runner
	$(RUN) GPU_REPRO_SLOW_TESTS=1 pytest -n 2 $(DIAGNOSIS) $(ARGS)
	$(RUN) pytest -n 2 $(TRACERS) $(ARGS)

lint: $(VENV)/.dev
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports --no-cache --no-logo

lint-workflows:
	actionlint .github/workflows/*.yml examples/workflows/*.yml
	zizmor --offline --quiet --config .github/zizmor.yml action.yml comment .github/workflows examples/workflows/*.yml

# Resolves the lock files again and keeps their versions. To move them on, delete the file first.
LOCK = $(RUN) uv pip compile --quiet --universal --generate-hashes --no-annotate --custom-compile-command "make locks"
locks: $(VENV)/.dev
	$(LOCK) --python-version 3.10 locks/cuda13.0.in --output-file locks/cuda13.0.txt
	$(LOCK) --python-version 3.10 locks/cuda12.8.in --output-file locks/cuda12.8.txt
	$(LOCK) --python-version 3.10 pyproject.toml --output-file locks/tool.txt

# Rewrites the pages that are made from the schemas and from the findings' text.
docs: $(VENV)/.dev
	$(RUN) python docs/generate.py

# Rewrites the expected renderings under tests/golden. Read the diff before you commit it.
golden: $(VENV)/.dev
	$(RUN) GPU_REPRO_WRITE_GOLDEN=1 pytest -q -k golden_file

$(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable ".[$*]"
	touch $@
