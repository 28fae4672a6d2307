PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint proto bench paper soak image test-cluster

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev,neural]'
	touch $@

demo: install
	$(BIN)/fedxai simulate --out out

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses auto

proto: .venv/installed-dev
	$(BIN)/python -m grpc_tools.protoc -Iproto --python_out=proto --pyi_out=proto \
		--grpc_python_out=proto proto/fedxai_proto/v1/fedxai.proto

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

paper: install
	$(BIN)/python -m benchmarks.paper --pyfume $(PYFUME)

soak: .venv/installed-dev
	$(BIN)/python -m benchmarks.soak

# docs/kubernetes.md explains these.
IMAGE ?= fedxai:$(shell sed -n 's/^appVersion: //p' charts/fedxai/Chart.yaml)
BUILD ?= docker build
LOAD ?= kind load docker-image
BUILD_ARGS := BASE_IMAGE NEURAL PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS

image:
	$(BUILD) $(foreach name,$(BUILD_ARGS),$(if $($(name)),--build-arg $(name))) \
		--file services/Dockerfile --tag $(IMAGE) .

test-cluster: IMAGE = fedxai:test
test-cluster: export NEURAL = true
test-cluster: .venv/installed-dev image
	$(BUILD) $(if $(BASE_IMAGE),--build-arg BASE_IMAGE) --file tests/cluster/postgres.Dockerfile \
		--tag $(IMAGE)-postgres tests/cluster
	$(LOAD) $(IMAGE)
	$(LOAD) $(IMAGE)-postgres
	FEDXAI_IMAGE=$(IMAGE) $(ENTER) $(BIN)/pytest --verbose -m cluster tests/cluster
