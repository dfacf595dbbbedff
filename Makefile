PYTHON ?= python3
BIN := .venv/bin
GPU ?= $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo 1)
WITH_GPU := $(filter 1,$(GPU))
# On Linux, PyPI's torch brings 3 GB of CUDA libraries that clash with TensorFlow's. Stanza needs none.
TORCH_INDEX ?= $(if $(filter Linux,$(shell uname -s)),https://download.pytorch.org/whl/cpu)
PIP_INSTALL := $(BIN)/python -m pip install --prefer-binary --constraint requirements.lock
INSTALLED := .venv/.installed$(if $(WITH_GPU),-gpu)
EXTRAS := dev$(if $(WITH_GPU),$(shell echo ,gpu))
# For each test worker. On toy models, more threads only wait for each other.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1

.PHONY: setup demo test lint lock

setup: $(INSTALLED)
	@$(BIN)/spebert download
	@echo "Ready. Enter the environment with: source .venv/bin/activate"

$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) tools/check_platform.py
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --quiet pip
	$(PIP_INSTALL) --no-deps --retries=1 $(addprefix --extra-index-url=,$(TORCH_INDEX)) torch
	$(PIP_INSTALL) --editable '.[$(EXTRAS)]'
	@touch $@

demo: setup
	$(BIN)/spebert train spebert_tf/data/demo/train.tsv --test_file=spebert_tf/data/demo/dev.tsv \
	    --output_dir=runs/demo --overwrite
	@echo
	@$(BIN)/spebert predict --model_dir=runs/demo --min_precision=0.9 \
	    "The grain was terrible." "Our guide explained everything patiently." \
	    "The zip broke after two days."
	@$(BIN)/spebert parts "The grain was terrible." "Our guide explained everything patiently."
	@echo
	$(BIN)/python run_classifier.py --task=demo --bert_model=tiny --fusion=wmean \
	    --num_train_epochs=15 --output_dir=runs/demo-spebert --overwrite

test: setup
	@$(BIN)/spebert download --parser=spacy --language=en,zh --bert_model=none
	$(ONE_THREAD) $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what .venv holds. Local labels such as +cpu are dropped, so that any machine can follow.
# OpenCV, which only Model Garden asks for, is left free on macOS, where its new wheels need 15.
lock:
	$(BIN)/python -m pip freeze --all --exclude-editable | \
	    sed -e 's/+[a-z0-9.]*$$//' -e '/^opencv/s/$$/; sys_platform == "linux"/' > requirements.lock
