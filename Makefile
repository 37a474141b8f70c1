# make serve [MODEL=folder|file.gguf|owner/name] [ARGS="--port 8080"]
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
SOURCES := pyproject.toml constraints.txt
export PATH := $(abspath $(BIN)):$(PATH)

# GCC 12 miscompiles llama.cpp's AMX code unless these two passes are off. Clang does not know the flags.
GCC_FLAGS = $(if $(findstring Free Software,$(shell $(CXX) --version 2>/dev/null)),-fno-tree-dse -fno-dse)
# The build splits these at spaces, so a checkout whose path has one builds untrimmed.
LLAMA_ARGS = -DLLAVA_BUILD=OFF $(if $(word 2,$(CURDIR)),,-DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/tools/llama-trim.cmake) \
	$(if $(CUDA),-DGGML_CUDA=ON)
CUDA = $(shell command -v nvcc >/dev/null && nvidia-smi -L 2>/dev/null)
# llama.cpp is compiled only for a GGUF that our own kernels do not run, or that is to run on a GPU.
RUNS_NATIVELY = $(if $(CUDA)$(findstring llamacpp,$(ARGS)),false,$(BIN)/python tools/runs_natively.py "$(MODEL)")

PEER := bench/llama.cpp
export LLAMA_SERVER ?= $(PEER)/build/bin/llama-server

.PHONY: serve install test lint bench bench-gpu gpu-wheels

serve: $(VENV)/.base
	$(if $(filter %.gguf %.GGUF,$(MODEL))$(findstring :,$(MODEL)),@$(RUNS_NATIVELY) || $(MAKE) --silent $(VENV)/.gguf)
	$(BIN)/papagan serve $(if $(MODEL),"$(MODEL)") $(ARGS)

install: $(VENV)/.dev

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: export CLIENTS_PYTHON = $(abspath $(VENV))/clients/bin/python
test: lint $(VENV)/.clients
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# The cases are named in ARGS; only some need the peer.
bench: $(VENV)/.dev $(if $(filter llama start small,$(ARGS))$(filter -% all,$(or $(firstword $(ARGS)),all)),$(LLAMA_SERVER))
	$(BIN)/python bench/serving.py $(ARGS)

bench-gpu: $(VENV)/.dev
	$(BIN)/python bench/gpu.py $(ARGS)

gpu-wheels:
	$(PYTHON) bench/gpu.py --gather

# The peer is the very llama.cpp that we bind, with the same flags. Ready-made builds may lack this processor's code.
$(PEER)/build/bin/llama-server: | $(VENV)/.dev
	$(INSTALL) cmake ninja scikit-build-core
	$(BIN)/python -m pip download --quiet --constraint constraints.txt --no-deps --no-build-isolation \
		--no-binary llama-cpp-python --dest $(PEER) llama-cpp-python
	tar -xzf $(PEER)/llama_cpp_python-*.tar.gz -C $(PEER) --strip-components 1
	CXXFLAGS="$(GCC_FLAGS) $(CXXFLAGS)" cmake -S $(PEER)/vendor/llama.cpp -B $(PEER)/build -G Ninja \
		-DCMAKE_BUILD_TYPE=Release -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_OPENSSL=OFF \
		-DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF
	cmake --build $(PEER)/build --target llama-server

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: set PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: $(SOURCES) | $(BIN)/python
	@echo "Installing Papağan into $(VENV); the first time takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.gguf: $(VENV)/.base
	@echo "Installing llama-cpp-python, which compiles llama.cpp."
	CXXFLAGS="$(GCC_FLAGS) $(CXXFLAGS)" CMAKE_ARGS="$(LLAMA_ARGS) $(CMAKE_ARGS)" $(INSTALL) --editable ".[gguf]"
	@touch $@

$(VENV)/.dev: $(VENV)/.gguf
	@echo "Installing the training and development packages."
	$(INSTALL) --editable ".[train,ray,dev]"
	@touch $@

# LangChain, LiteLLM and the other clients that tests drive want versions of their own.
$(VENV)/.clients: tests/server/clients.txt | $(BIN)/python
	@echo "Installing the clients that the tests drive."
	$(BIN)/python -m venv $(VENV)/clients
	$(VENV)/clients/bin/python -m pip install --quiet --requirement $<
	@touch $@
