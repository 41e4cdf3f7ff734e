# The front door. CMake does the building; see CMakePresets.json.
.PHONY: build demo gpu-bundle test test-long test-sanitize lint format clean deps configure
.NOTPARALLEL:

CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
CTEST = ctest --output-on-failure --no-tests=error -j $(JOBS)
PROGRAMS = tbe-worker tbe

build: configure
	cmake --build build -j $(JOBS) --target $(PROGRAMS)

demo: configure
	cmake --build build -j $(JOBS) --target $(PROGRAMS) demo-clicks
	examples/demo/run build runs/demo

# A folder to try on a GPU machine that has none of the packages.
gpu-bundle: build
	rm -rf build/gpu-bundle
	scripts/gpu-bundle build build/gpu-bundle

test: configure
	cmake --build build -j $(JOBS)
	$(CTEST) --test-dir build -LE long

# The C++ tests under AddressSanitizer and UndefinedBehaviorSanitizer.
test-sanitize: deps
	cmake --preset sanitize $(CMAKE_FLAGS)
	cmake --build build-sanitize -j $(JOBS) --target unit-tests
	$(CTEST) --test-dir build-sanitize -L unit

# Huge tables, soaks, parity with FBGEMM, and everything else under the sanitizers.
test-long: test test-sanitize
	cmake --build build -j $(JOBS) --target tbe-thread-tests
	$(CTEST) --test-dir build -L long -j 1
	cmake --build build-sanitize -j $(JOBS)
	$(CTEST) --test-dir build-sanitize -LE 'long|unit'
	scripts/venv .venv-peer bench/requirements.txt
	.venv-peer/bin/python bench/compare.py --parity

lint: configure
	scripts/lint

format:
	scripts/lint --fix

clean:
	rm -rf build build-sanitize runs/demo

configure: deps
	@test -f build/build.ninja -a -z "$(CMAKE_FLAGS)" || cmake --preset release $(CMAKE_FLAGS)

deps:
	@scripts/install-deps
