PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest --numprocesses 2 --dist worksteal

.PHONY: install demo test test-newest test-torch-2.1 test-onedl

install: .venv/installed

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet torch==2.14.1 torchvision==0.29.1 transformers==5.27.1 \
		--editable ".[lite,timm,export,dev]"
	touch $@

demo: install
	$(BIN)/mmdino demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

# The other stacks, each in an environment of its own.
test-newest test-torch-2.1 test-onedl: test-%: .venvs/%/installed
	OMP_NUM_THREADS=1 .venvs/$*/bin/python $(PYTEST)

PIP = $(@D)/bin/python -m pip install --quiet
# mmcv's build imports torch, and looks for ninja on the PATH.
COMPILE = PATH="$(abspath $(@D))/bin:$$PATH" $(PIP) --no-build-isolation

.venvs/newest/installed: pyproject.toml
	python3.14 -m venv $(@D)
	$(PIP) --upgrade torch torchvision transformers --editable ".[lite,timm,export,dev]"
	touch $@

# Here torchvision serves the tests that compare our stand-in's ops with the compiled mmcv's.
.venvs/torch-2.1/installed: pyproject.toml
	python3.10 -m venv $(@D)
	$(PIP) torch==2.1.2 torchvision==0.16.2 "numpy<2" "setuptools<80.9" wheel ninja
	$(COMPILE) mmcv==2.1.0 "numpy<2"
	$(PIP) openmim mmengine==0.10.6 "numpy<2" "setuptools>=77,<80.9" --editable ".[dev]"
	touch $@

# The fork's packages own the folders of mmdet and mmengine, so ours must not bring those.
.venvs/onedl/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(PIP) torch==2.13.0 "setuptools>=77,<81" wheel ninja
	$(COMPILE) onedl-mmcv
	$(PIP) onedl-mmdetection onedl-mmengine openmim "setuptools>=77,<80.9" av defusedxml \
		filelock hotcoco huggingface_hub numba safetensors tqdm onnxruntime onnxscript hypothesis pytest pytest-xdist
	$(PIP) --no-deps --editable .
	touch $@
