# Each target builds .venv as far as it needs. A sourced ROS 2 is used; without one, rclpy comes from wheels.
BIN := .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check
BENCHMARKS := peers derainer peak node files bags scan training lanes

ifdef ROS_DISTRO
VENV_FLAGS := --system-site-packages
# cv_bridge is compiled against the system's NumPy, so hold that version.
INSTALL += "numpy==$(shell $(PYTHON) -c 'import numpy; print(numpy.__version__)')"
else
ROS_WHEELS := -r requirements-ros.txt
CV_BRIDGE := cv-bridge==1.13.0.post0
endif
ifneq ($(wildcard /etc/nv_tegra_release),)
# On a Jetson, TensorRT is a system package.
VENV_FLAGS := --system-site-packages
else
# The CUDA 12 build runs on every driver from 525. Plain `tensorrt` is the CUDA 13 build, which needs 580.
TENSORRT := tensorrt-cu12
endif
ifdef VENV_FLAGS
# System packages are built for the system's Python, whatever .python-version says.
PYTHON ?= PYENV_VERSION=system python3
else
# The wheels of rclpy and ONNX Runtime go up to the version in .python-version.
PYTHON ?= $(shell command -v python$(file < .python-version) || echo python3)
endif

# PyCUDA's build finds the CUDA toolkit through nvcc, which JetPack does not put in PATH.
export PATH := $(PATH):/usr/local/cuda/bin

.PHONY: ros-env demo setup test test-kilted lint test-gpu bench

demo: .venv/demo.done
	$(BIN)/derain demo

setup: .venv/setup.done

test: setup
	$(BIN)/python -m pytest $(TESTS)

# The node's tests on ROS 2 Kilted (Fast DDS 3) and the latest OpenCV, in an environment without PyTorch.
KILTED := .venv/kilted
KILTED_TESTS ?= test/test_node_*.py test/test_replay.py
test-kilted: .venv/kilted.done
	$(KILTED)/bin/python -m pytest $(KILTED_TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-gpu: .venv/gpu.done
	$(BIN)/python -m pytest -m gpu test/test_gpu.py

bench: setup
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

# The environment in which ROS 2 runs the node; GPU=1 adds TensorRT. cv_bridge is compiled against the
# system's NumPy and OpenCV, so the constraints stop pip from replacing them, now and in later commands.
ROS_ENV ?= $(HOME)/derain-venv
CONSTRAINTS = $(ROS_ENV)/constraints.txt
ros-env:
	PYENV_VERSION=system python3 -m venv --system-site-packages $(ROS_ENV)
	rm -f $(ROS_ENV)/pip.conf
	$(ROS_ENV)/bin/python -c 'import numpy; print("numpy==" + numpy.__version__)' > $(CONSTRAINTS)
	printf 'opencv-%s<0\n' python python-headless contrib-python contrib-python-headless >> $(CONSTRAINTS)
	$(ROS_ENV)/bin/python -m pip install -c $(CONSTRAINTS) -r requirements.txt $(if $(GPU),pycuda $(TENSORRT))
	$(ROS_ENV)/bin/python -m pip config --site set install.constraint $(abspath $(CONSTRAINTS))

$(BIN)/python:
	$(PYTHON) -m venv $(VENV_FLAGS) .venv

# cv_bridge does not import with OpenCV 5.
.venv/demo.done: setup.py requirements.txt requirements-ros.txt | $(BIN)/python
	$(INSTALL) -e . "opencv-python-headless<5" $(ROS_WHEELS)
	touch $@

.venv/setup.done: .venv/demo.done training/pyproject.toml requirements-dev.txt
	$(INSTALL) -e . -e training -r requirements-dev.txt $(CV_BRIDGE)
	touch $@

.venv/kilted.done: setup.py requirements.txt requirements-kilted.txt | $(BIN)/python
	$(BIN)/python -m venv $(KILTED)
	$(KILTED)/bin/python -m pip install --quiet --disable-pip-version-check -e . -r requirements-kilted.txt
	touch $@

.venv/gpu.done: setup.py requirements.txt | $(BIN)/python
	$(INSTALL) -e ".[tensorrt,onnxruntime]" $(TENSORRT) pytest
	touch $@
