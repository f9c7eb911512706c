# Test programs. A source's folder decides what it becomes; see docs/dev/testing.md.

TEST_SOURCES := $(call sources,tests)
SUPPORT_LIB := $(BUILD)/obj/support.a

programs = $(patsubst $(1)/%.c,$(BUILD)/$(2),$(wildcard $(1)/$(3)*.c))
UNIT_TESTS := $(call programs,tests/unit,tests/%,test_)
WORKER_TESTS := $(call programs,tests/unit/worker,tests/worker/%,test_)
TOOLS := $(call programs,tests/tools,tests/tools/%)
WORKER_TOOLS := $(call programs,tests/tools/worker,tests/tools/worker/%)
DOUBLES := $(call programs,tests/doubles,tests/doubles/%.so)
FUZZERS := $(call programs,tests/fuzz,tests/fuzz/%,fuzz_)

ifneq ($(findstring thread,$(SANITIZE)),)
# ggml's OpenMP threads wait for each other in ways that ThreadSanitizer cannot see. And an engine
# that has nothing to save ends at once, without joining its threads. The sanitizer would wait a
# second for those.
TEST_ENV := env OMP_THREAD_LIMIT=1 \
	TSAN_OPTIONS="report_thread_leaks=0:atexit_sleep_ms=20:$$TSAN_OPTIONS"

# For the tests that are marked plain_engine.
.PHONY: plain-programs
test-programs: plain-programs
plain-programs:
	@$(MAKE) SANITIZE= BUILD=build all
endif

.PHONY: test-programs unit fuzz fuzz-run

test-programs: all $(UNIT_TESTS) $(WORKER_TESTS) $(TOOLS) $(WORKER_TOOLS) $(DOUBLES) $(LLAMA_TOOLS)

$(SUPPORT_LIB): $(call objects,$(filter tests/support/%,$(TEST_SOURCES)))

$(call objects,$(filter tests/unit/worker/% tests/tools/worker/%,$(TEST_SOURCES))): | check-runtime

$(UNIT_TESTS): $(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(SUPPORT_LIB) $(CTL_LIB) $(DAEMON_LIB)
	$(call link,-lcmocka)

$(TOOLS): $(BUILD)/%: $(BUILD)/obj/%.o $(SUPPORT_LIB) $(DAEMON_LIB)
	$(call link,-lcmocka)

$(addprefix $(BUILD)/tests/tools/,drive_engine scripted_engine): $(BUILD_ID).c

$(WORKER_TESTS): $(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(SUPPORT_LIB) $(WORKER_LIB) \
		$(DAEMON_LIB) | $(BUILD)/with-runtime
	$(call link_worker,-lcmocka)

$(WORKER_TOOLS): $(BUILD)/%: $(BUILD)/obj/%.o $(SUPPORT_LIB) $(WORKER_LIB) $(DAEMON_LIB) \
		| $(BUILD)/with-runtime
	$(call link_worker,-lcmocka)

# The simulation brings its own engines and model specs, in place of the archive's.
test-programs: $(BUILD)/tests/sim
$(BUILD)/tests/sim: $(call objects,$(filter tests/sim/%,$(TEST_SOURCES))) $(DAEMON_LIB)
	$(call link)

# Doubles are loaded into other programs, sanitized or not, so they are never sanitized.
$(DOUBLES): SANITIZERS :=
$(DOUBLES): $(BUILD)/%.so: %.c $(BUILD)/obj/flags.txt
	$(call say,CC) mkdir -p $(BUILD)/obj/$(*D); $(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -fPIC -shared \
		-MD -MP -MF $(BUILD)/obj/$*.d $(LDFLAGS) -o $@ $< -ldl

# The made-up GPU is one library of many files.
GPU_LIBRARY := $(BUILD)/tests/doubles/gpu.so
GPU_LIBRARY_OBJECTS := $(call objects,$(filter tests/doubles/gpu/%,$(TEST_SOURCES)))

test-programs: $(GPU_LIBRARY)
$(GPU_LIBRARY_OBJECTS): private SANITIZERS := -fPIC -fvisibility=hidden
$(BUILD)/obj/tests/doubles/gpu/%.o tidy/tests/doubles/gpu/%: \
	private ALL_CPPFLAGS += -idirafter tests/doubles/gpu/include
$(GPU_LIBRARY_OBJECTS): | check-runtime
$(GPU_LIBRARY): $(GPU_LIBRARY_OBJECTS)
	$(call say,LINK) $(CC) -shared -pthread $(LDFLAGS) -o $@ $^ -ldl

# A unit test's output shows only when it fails.
UNIT_RUNS := $(addsuffix .run,$(UNIT_TESTS) $(WORKER_TESTS))
.PHONY: $(UNIT_RUNS)

unit: $(UNIT_RUNS)

$(UNIT_RUNS): %.run: % | test-programs
	@if $(TEST_ENV) timeout 600 $(if $(filter $<,$(WORKER_TESTS)),$(BUILD)/with-runtime) $< \
		>$<.log 2>&1; then echo '  PASS $<'; else cat $<.log; echo '  FAIL $<'; exit 1; fi

# Records what this build offers, for tests/e2e/test_compatibility.py to hold later builds to.
.PHONY: record-release
record-release: test-programs
	PYTHONPATH=tests:tests/e2e python3 -m compat $(NAME)

# Fuzzers: `make fuzz [FUZZ=name] [FUZZ_SECONDS=10]`. Seeds are in tests/fuzz/corpus/NAME.

FUZZ_SECONDS ?= 10

$(FUZZERS): $(BUILD)/%: $(BUILD)/obj/%.o $(SUPPORT_LIB) $(DAEMON_LIB)
	$(call link,-fsanitize=fuzzer -lcmocka $(DAEMON_LIB))
$(addprefix $(BUILD)/tests/fuzz/fuzz_,chat_events doctor import pull): $(CTL_LIB)
$(BUILD)/tests/fuzz/fuzz_grammar: $(call objects,engine/worker/jobs/grammar_size.c)
$(BUILD)/tests/fuzz/fuzz_reasoning: $(call objects,$(addprefix engine/worker/text/, \
	line_limit reasoning stop_filter substring))
$(BUILD)/tests/fuzz/fuzz_state_dir: $(call objects,engine/worker/kv/state_dir.c)
$(BUILD)/tests/fuzz/fuzz_state_footer: $(call objects,engine/worker/kv/state_footer.c)
$(BUILD)/tests/fuzz/fuzz_picture_file: $(call objects,engine/worker/media/picture_file.c)

fuzz:
	@$(MAKE) fuzz-run CC=clang BUILD=$(BUILD)/fuzz SANITIZE=fuzzer-no-link,address,undefined

FUZZ_RUNS := $(addsuffix .run,$(FUZZERS))
.PHONY: $(FUZZ_RUNS)

fuzz-run: $(filter %$(FUZZ).run,$(FUZZ_RUNS))

$(FUZZ_RUNS): $(BUILD)/tests/fuzz/fuzz_%.run: $(BUILD)/tests/fuzz/fuzz_%
	@mkdir -p $<.corpus; echo $<
	@$< -max_total_time=$(FUZZ_SECONDS) -verbosity=0 -print_funcs=0 -artifact_prefix=$<. \
		$<.corpus $(wildcard tests/fuzz/corpus/$*)
