# Each target sets up what it needs in .venv, so a fresh checkout needs only Python and a C compiler.

PYTHON ?= python3
# The Python of the machine that `gpu-wheels` are for.
GPU_VERSION ?= 3.12
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# pip compiles on one core. Some libraries ship files that are no valid Python, and pip ignores those too.
COMPILE := $(BIN)/python -m compileall -qq -j 0 presk workbench .venv/lib || true
# The pin is read from pyproject.toml, and installed first so that nothing else chooses a release.
TORCH := $(firstword $(shell grep -o 'torch==[0-9.]*' pyproject.toml))
KERNELS := $(wildcard cython_kernels/*.pyx cython_kernels/*.pxd cython_kernels/*/*.[ch])

# Some tests of every stage, in the order of the pipeline.
QUICK := $(addprefix tests/,diag diagnostics types core data language/syntax language/front \
  lowering/realize/test_orders.py lowering/schedule/test_fusion.py golden \
  backends/exact/test_primitives.py backends/test_device.py backends/cpu/test_verifiers.py \
  cython_kernels/test_product.py running/train/test_resuming.py running/serve/test_serving.py \
  interop/export/c/test_bits.py::test_a_plan_and_mixed_types_are_followed \
  analysis/precision/test_cases.py api/test_program.py cli/test_check.py cli/test_run.py) \
  $(addprefix --ignore=tests/,core/passes/test_orders.py language/front/test_mutations.py)

.PHONY: demo test check missing lint lab bench fuzz fuzz-files installs exports plans bounds ulp
.PHONY: arm gpu gpu-wheels hosts released tensor-cores
.DELETE_ON_ERROR:

demo: .venv/.base .venv/.kernels
	$(BIN)/presk demo

test: lint .venv/.oracles
	$(BIN)/pytest -n 2 --dist worksteal -rsfE

check: lint
	$(BIN)/pytest -n 2 --dist worksteal --quiet $(QUICK)

# The packages of Debian without which `make test` skips some tests.
missing: .venv/.dev
	@$(BIN)/python -m tests.support.tools

lint: .venv/.dev .venv/.kernels
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: .venv/.lab .venv/.kernels
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab experiments/00_tour.ipynb

# llama.cpp takes long to build, so the tables that do without it come first.
bench: .venv/.bench .venv/.kernels
	$(BIN)/python -m benchmarks models operations products resident starting editing overheads
	for name in named formats breadth ways battery vision research optimizers imported exported exported_training replicas explaining memory diagrams keystrokes marks growth; do \
	  $(BIN)/python -m benchmarks.$$name || exit; done
	$(BIN)/python -m benchmarks.planning build/planning
	$(MAKE) .venv/.llama
	$(BIN)/python -m benchmarks decoding serving

# The CUDA tests and benchmarks on this machine's GPU, in parts of under ten minutes, each of which
# writes into $(GPU_OUT) as it goes. With the wheels of `gpu-wheels` they need no network: they use
# the packages that $(PYTHON) has, and make no .venv.
GPU_OUT ?= build/gpu
GPU_TABLES := gpu-agreement gpu-steps gpu-battery gpu-generation
GPU_PARTS := gpu-tests gpu-sanitized $(GPU_TABLES)
ifeq ($(wildcard build/wheels/*.whl),)
GPU_PYTHON := $(BIN)/python
$(GPU_PARTS): .venv/.dev .venv/.kernels
else
GPU_PYTHON := env PYTHONPATH='$(CURDIR):$(CURDIR)/build/site' $(PYTHON)
$(GPU_PARTS): build/site/.ready
endif
GPU_TESTS := $(GPU_PYTHON) -m pytest -v -rsfE
$(GPU_PARTS): SHELL := bash -o pipefail
$(GPU_PARTS): | $(GPU_OUT)

.PHONY: $(GPU_PARTS)
gpu:
	$(MAKE) --keep-going $(GPU_PARTS)

$(GPU_OUT):
	mkdir -p $@

# The tests of building use no device, and count the spills of one release of NVRTC.
gpu-tests:
	PRESK_TEST_GPU=1 XLA_PYTHON_CLIENT_PREALLOCATE=false $(GPU_TESTS) tests/backends/cuda \
	  -n auto --maxprocesses 12 --ignore tests/backends/cuda/test_building.py | tee $(GPU_OUT)/tests.log

# The bindings ask the driver for functions that it may lack, and Presk checks its own calls. Python
# may take longer to reach the first of them than the sanitizer would wait.
SANITIZER := compute-sanitizer --error-exitcode 1 --report-api-errors no --launch-timeout 0 \
  --target-processes all
gpu-sanitized:
	for tool in memcheck racecheck synccheck; do \
	  PRESK_TEST_GPU=1 $(SANITIZER) --tool $$tool $(GPU_TESTS) \
	    tests/backends/cuda/test_bytes.py -k 'formulas or tile or attention_and or prefix' \
	    | tee $(GPU_OUT)/$$tool.log || exit; done

$(GPU_TABLES): gpu-%:
	$(GPU_PYTHON) -m benchmarks.gpu $* --out $(GPU_OUT) | tee $(GPU_OUT)/$*.md

# What the usual images with PyTorch, Cython, pytest and NVIDIA's wheels lack.
gpu-wheels: | .venv/.created
	rm -rf build/wheels
	$(BIN)/python -m pip download --quiet --no-deps --only-binary=:all: --dest build/wheels \
	  --python-version $(GPU_VERSION) $(foreach n,17 28,--platform manylinux_2_$(n)_x86_64) \
	  gmpy2 latex2mathml msgspec platformdirs

build/site/.ready: $(wildcard build/wheels/*.whl) setup.py $(KERNELS)
	$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target build/site build/wheels/*.whl
	$(GPU_PYTHON) setup.py --quiet build_ext --inplace
	touch $@

fuzz: .venv/.dev .venv/.kernels
	$(BIN)/python -m tests.fuzz $(FUZZ)

fuzz-files: .venv/.dev .venv/.kernels
	PRESK_FUZZ=20 $(BIN)/pytest -n 2 tests/language/front/test_mutations.py tests/reliability/test_reading_*.py
	PRESK_FUZZ=20 $(BIN)/pytest -n 2 tests/language/services tests/language/test_formatting.py tests/cli/test_lsp.py
	PRESK_FUZZ=1000 $(BIN)/pytest -n 2 tests/reliability/test_writers.py

installs: .venv/.dev .venv/.kernels
	$(BIN)/python -m tests.installing

# It makes network namespaces, and so needs root and iproute2.
hosts: .venv/.dev .venv/.kernels
	$(BIN)/pytest tests/hosts/across.py

arm: .venv/.dev .venv/.kernels
	PRESK_TEST_ARM=1 CI=true $(BIN)/pytest tests/arm
	tests/arm/whole.sh $(BIN)/python

# The commit of release 0.1.
RELEASE ?= 4829d84
released: .venv/.dev .venv/.kernels
	$(BIN)/python -m tests.compatibility.released $(RELEASE) -n 2

exports: .venv/.dev .venv/.kernels
	$(BIN)/python -m tests.exports

plans: .venv/.dev .venv/.kernels
	$(BIN)/python -m tests.backends.cpu.layout.plans 0 200

bounds: .venv/.dev .venv/.kernels
	nice $(BIN)/python -m tests.support.bounds

# The measurements of real chips are not ours: make tensor-cores MEASUREMENTS=FOLDER
tensor-cores: .venv/.base .venv/.kernels
	$(BIN)/python -m tests.tensor_cores '$(or $(MEASUREMENTS),$(error say where the files are: MEASUREMENTS=FOLDER))'

ulp: .venv/.base .venv/.kernels
	$(BIN)/python -m tools.ulp

.venv/.created:
	$(PYTHON) -m venv .venv
	touch $@

# With the build tools in .venv, setup.py can rebuild just the extensions that changed.
.venv/.tools: pyproject.toml | .venv/.created
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' > .venv/build-requirements.txt
	$(PIP) --requirement .venv/build-requirements.txt
	touch $@

.venv/.torch: pyproject.toml | .venv/.created
	$(PIP) --no-compile '$(TORCH)'
	touch $@

# Installing also builds the extensions.
.venv/.base: .venv/.tools
	$(PIP) --no-compile --no-build-isolation --editable .
	$(COMPILE)
	touch $@ .venv/.kernels

.venv/.lab .venv/.dev .venv/.bench: .venv/.%: .venv/.tools $(wildcard presk/jupyter/installed/*)
	$(PIP) --no-compile --no-build-isolation --editable '.[$*]'
	$(COMPILE)
	touch $@ .venv/.kernels

.venv/.dev .venv/.bench: .venv/.torch

# The oracle for NVFP4 stays off the path, where `transformers` would import it for every test.
.venv/.oracles: | .venv/.created
	$(PIP) --no-deps --upgrade --target .venv/oracles torchao==0.18.0
	touch $@

# llama.cpp is a fair peer only when it is built for this machine's vector instructions.
.venv/.llama: | .venv/.created
	CMAKE_ARGS='-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF' $(PIP) --no-cache-dir --no-binary llama-cpp-python llama-cpp-python
	touch $@

.venv/.kernels: setup.py $(KERNELS) | .venv/.tools
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

# Two pips must not install into one environment at once.
.NOTPARALLEL:
