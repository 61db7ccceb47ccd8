PYTHON ?= python3
VENV ?= .venv
RUN = PATH="$(abspath $(VENV))/bin:$$PATH"

.PHONY: demo test lint docs

# Checks a bundled example: on the GPU if there is one, else on the CPU. The report names the device.
demo: $(VENV)/.examples
	$(RUN) gpu-repro check examples/recommender/gpu-repro.yml

test: $(VENV)/.dev
	$(RUN) pytest -n 3 --dist loadscope $(ARGS)

lint: $(VENV)/.dev
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

# Rewrites the pages that are made from the schemas and from the findings' text.
docs: $(VENV)/.dev
	$(RUN) python docs/generate.py

$(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable ".[$*]"
	touch $@
