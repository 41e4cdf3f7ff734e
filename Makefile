# The front door. CMake does the building; see CMakePresets.json.
.PHONY: arrow bench build demo fuzz gpu-bundle test test-cluster test-long test-sanitize test-threads test-torch lint \
        format clean deps configure configure-python wheel
.NOTPARALLEL:

CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
CTEST = ctest --output-on-failure --no-tests=error -j $(JOBS)
PYTEST = PYTHONPATH='$(CURDIR)/build/python' .venv-peer/bin/python -m pytest -q
PROGRAMS = tbe-worker tbe
ARROW = -DTBE_PYARROW="$$(.venv-arrow/bin/python -c 'import pyarrow; print(*pyarrow.__path__)')"

build: configure
	cmake --build build -j $(JOBS) --target $(PROGRAMS) tbe_shared tbe_shampoo

demo: configure
	cmake --build build -j $(JOBS) --target $(PROGRAMS) demo-clicks
	examples/demo/run build runs/demo

# The comparisons with FBGEMM, TorchRec and pandas. BENCH_FLAGS='--only fbgemm --rounds 3' takes fewer.
bench: configure-python
	cmake --build build -j $(JOBS) --target $(PROGRAMS) _native _shampoo bare
	scripts/venv .venv-peer bench/requirements.txt
	PYTHONPATH='$(CURDIR)/build/python' .venv-peer/bin/python bench/suite.py $(BENCH_FLAGS)

# A folder to try on a GPU machine that has none of the packages. If that machine's Python is of another
# version than python3 here, BUNDLE_PYTHON=python3.12 names one like it.
gpu-bundle: configure-python
	cmake --build build -j $(JOBS) --target tbe-worker tbe-gpu-tests bundle-tools _native _shampoo
ifdef BUNDLE_PYTHON
	rm -rf build-bundle/python/tbe_runtime
	cmake --preset release -B build-bundle --fresh $(CMAKE_FLAGS) -DTBE_PYTHON=ON -DTBE_TESTS=OFF \
	  -DPython_EXECUTABLE="$$($(BUNDLE_PYTHON) -c 'import sys; print(sys.executable)')" \
	  -Dnanobind_DIR="$$(.venv/bin/python -m nanobind --cmake_dir)"
	cmake --build build-bundle -j $(JOBS) --target _native _shampoo
endif
	rm -rf build/gpu-bundle
	scripts/gpu-bundle build build/gpu-bundle $(if $(BUNDLE_PYTHON),build-bundle)

# A manylinux wheel in dist/. It needs the CUDA toolkit. WHEEL_PYTHON=python3.12 names another Python.
wheel: deps
	@scripts/install-deps python3-dev
	scripts/wheel $(WHEEL_PYTHON)

test: configure-python
	@scripts/install-deps chromium chromium-driver python3-selenium
	@command -v promtool >/dev/null || scripts/unpack-packages build/tools prometheus '?exact-name(promtool)'
	cmake --build build -j $(JOBS)
	$(CTEST) --test-dir build -LE 'long|cluster'

# The PyTorch modules. Their environment takes 5 GB, and has the peers too.
test-torch: configure-python
	cmake --build build -j $(JOBS) --target _native _shampoo $(PROGRAMS)
	scripts/venv .venv-peer bench/requirements.txt
	$(PYTEST) tests/torch

# The C++ tests under AddressSanitizer and UndefinedBehaviorSanitizer.
test-sanitize: deps arrow
	cmake --preset sanitize $(ARROW) $(CMAKE_FLAGS)
	cmake --build build-sanitize -j $(JOBS) --target unit-tests
	$(CTEST) --test-dir build-sanitize -L unit

# All that has threads, under ThreadSanitizer. That cannot cope with the random addresses of recent kernels.
test-threads: deps
	cmake --preset threads $(CMAKE_FLAGS)
	cmake --build build-threads -j $(JOBS) --target $(PROGRAMS) demo-clicks tbe-tests tbe-c-tests
	setarch -R $(CTEST) --test-dir build-threads -L threads

FUZZ_SECONDS ?= 600
fuzz: deps
	@scripts/install-deps clang-22 libclang-rt-22-dev
	cmake --preset fuzz
	cmake --build build-fuzz -j $(JOBS) --target fuzz-checkpoint fuzz-control fuzz-shards fuzz-text
	python3 tests/fuzz/run.py build-fuzz $(FUZZ_SECONDS)

# Slurm, ssh and MPICH's launcher on two machines of its own, and the GPU bundle and the wheel in a fresh
# Debian. It takes root.
test-cluster: configure-python wheel
	@scripts/install-deps debootstrap openssh-client
	@scripts/unpack-packages build/cluster-tools slurmctld slurmd slurm-client openssh-server openssh-client mpich
	scripts/venv .venv-peer bench/requirements.txt
	cmake --build build -j $(JOBS)
	$(CTEST) --test-dir build -L cluster -j 1

# Huge tables, soaks, parity with the peers, packaging, and everything else under the sanitizers.
test-long: test test-torch test-cluster test-sanitize test-threads
	cmake --build build -j $(JOBS) --target tbe-work-tests
	$(CTEST) --test-dir build -L long -j 1
	cmake --build build-sanitize -j $(JOBS)
	$(CTEST) --test-dir build-sanitize -LE 'long|cluster|unit'
	.venv-peer/bin/python bench/compare.py --parity
	$(PYTEST) tests/long
	scripts/venv .venv-newest tests/long/newest-torchrec.txt
	$(subst peer,newest,$(PYTEST)) tests/torch/test_sharder*.py
	@scripts/install-deps default-jre-headless
	scripts/venv .venv-spark tests/long/spark.txt
	PYTHONPATH=tests/programs .venv-spark/bin/python -m pytest -q tests/python/test_parquet.py -k spark
	$(MAKE) fuzz FUZZ_SECONDS=30

lint: configure-python
	cmake --build build -j $(JOBS) --target _native_stub _shampoo_stub
	scripts/lint

format:
	scripts/lint --fix

clean:
	rm -rf build build-bundle build-fuzz build-sanitize build-threads build-wheel dist runs/demo

configure: deps arrow
	@grep -qs '^TBE_PYARROW:PATH=.' build/CMakeCache.txt && test -f build/build.ninja -a -z "$(CMAKE_FLAGS)" || \
	  cmake --preset release $(ARROW) $(CMAKE_FLAGS)

# The build then has the Python module too, for the interpreter of .venv.
configure-python: configure
	@scripts/install-deps python3-dev
	@scripts/venv .venv python/requirements.txt
	@grep -qx 'TBE_PYTHON:BOOL=ON' build/CMakeCache.txt || \
	  cmake build -DTBE_PYTHON=ON -DPython_EXECUTABLE='$(CURDIR)/.venv/bin/python'

deps:
	@scripts/install-deps

arrow:
	@scripts/venv .venv-arrow scripts/arrow-requirements.txt
