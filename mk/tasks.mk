# The commands that do their own set-up. Each builds in a second make, because this one has
# already looked for the packages and the runtime that set-up installs.

MODELS_DIR ?= models
JOBS ?= $(shell nproc)
export DEPS MODELS_DIR
export ROOMD_BUILD := $(BUILD)

parallel = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

.PHONY: hip-test-programs
.PHONY: setup hip model run test-setup test test-slow test-hip test-vm test-monitoring e2e bench

setup:
	@scripts/get-packages build
	@scripts/get-rocm-headers
	@scripts/get-hip || test $(HIP) != yes
	@scripts/get-runtime

hip:
	@$(MAKE) setup HIP=yes

model:
	@id=$$(scripts/get-model starter) && echo "The model $$id is in $(MODELS_DIR)/."

run: setup
	@scripts/get-model starter >/dev/null
	@$(MAKE) $(parallel) all
	@exec scripts/run-server $(BUILD)/roomd "$$(scripts/get-model starter)" \
		--models $(call quote,$(MODELS_DIR)) \
		$(if $(PROBE_ROOT),--probe-root $(call quote,$(PROBE_ROOT))) $(ARGS)

# Some tests use the programs of the runtime without HIP.
test-setup: setup
	@HIP=no scripts/get-runtime
	@scripts/get-packages test cmake xz
	@scripts/get-python test
	@scripts/get-model tests

test: test-setup
	@$(MAKE) $(parallel) test-programs unit
	@$(MAKE) e2e

test-slow: test-setup
	@scripts/get-model tools && scripts/get-model speech && scripts/get-whisper
	@$(MAKE) $(parallel) test-programs
	@$(MAKE) e2e ARGS=$(call quote,-m slow $(ARGS))

test-monitoring: test-setup
	@scripts/get-packages monitoring
	@scripts/get-promtool
	@scripts/get-python monitoring
	@$(MAKE) $(parallel) test-programs
	@$(MAKE) e2e ARGS=$(call quote,-m monitoring $(ARGS))

hip-test-programs: all $(GPU_LIBRARY) $(WORKER_TOOLS) $(LLAMA_TOOLS)

# The real ROCm and RADV, on a made-up GPU. These tests share no server, so any process takes any.
test-hip: test-setup hip
	@$(MAKE) $(parallel) HIP=yes BUILD=$(BUILD)/hip hip-test-programs
	ROOMD_BUILD=$(BUILD)/hip $(DEPS)/venv/bin/pytest --quiet --numprocesses $(JOBS) --maxprocesses 8 \
		tests/hip $(ARGS)

test-vm: test-setup hip
	@scripts/get-packages vm deb
	@$(MAKE) $(parallel) HIP=no pack-deb $(BUILD)/llama-server $(BUILD)/tests/tools/worker/make_model
	@$(MAKE) $(parallel) HIP=yes BUILD=$(BUILD)/hip pack-deb $(BUILD)/hip/tests/doubles/gpu.so
	$(DEPS)/venv/bin/pytest --verbose --timeout 1800 tests/vm $(ARGS)

# A file's tests share servers, so they stay in one process.
e2e:
	$(TEST_ENV) $(DEPS)/venv/bin/pytest --quiet --numprocesses $(JOBS) --maxprocesses 8 \
		--dist loadfile $(ARGS)

bench: setup
	@HIP=no scripts/get-runtime
	@$(MAKE) $(parallel) all $(BUILD)/llama-server \
		$(addprefix $(BUILD)/tests/tools/worker/,make_model bare_loop)
	@PYTHONPATH=tests:tests/e2e python3 -m bench $(BENCH) $(ARGS)
