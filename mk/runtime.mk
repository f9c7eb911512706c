# Finds libllama, checks what it offers, and writes the script that starts programs against it.

DEPS ?= deps

can_plan = nm -D --defined-only $(call quote,$(1)/libllama.so) 2>/dev/null | \
	grep -q llama_get_memory_breakdown

# HIP=yes asks for the runtime with gfx1151 code, HIP=no declines it, and auto looks for that GPU.
HIP ?= auto
ifeq ($(filter auto yes no,$(HIP)),)
$(error HIP is '$(HIP)', and must be auto, yes or no)
endif
ask_get_hip = $(if $(wildcard $(DEPS)/hip/$(1)),$(shell $(foreach name,DEPS HIP PROBE_ROOT, \
	$(name)=$(call quote,$($(name)))) scripts/get-hip --$(1)))
HIP_ROOT := $(call ask_get_hip,root)
# Without apt, it is only a backend, for whichever runtime is found below.
HIP_ADDON := $(if $(LLAMA_PREFIX),,$(call ask_get_hip,addon))

# The first of: LLAMA_PREFIX, that runtime, pkg-config, Debian testing's unpacked packages,
# conda-forge's.
# A system libllama that is too old gives way to one that `make setup` fetched.
SYSTEM_LIB_DIR := $(shell pkg-config --variable=libdir llama 2>/dev/null)
FETCHED := $(wildcard $(DEPS)/runtime/usr/include/llama.h $(DEPS)/conda/include/llama.h)
USE_SYSTEM := $(and $(SYSTEM_LIB_DIR),$(if $(FETCHED),$(shell \
	$(call can_plan,$(SYSTEM_LIB_DIR)) && echo yes),yes))

PREFIX_USED := $(LLAMA_PREFIX)
ifeq ($(PREFIX_USED),)
ifneq ($(HIP_ROOT),)
UNPACKED := $(HIP_ROOT)
PREFIX_USED := $(UNPACKED)/usr
else ifneq ($(USE_SYSTEM),)
LLAMA_INCLUDE_DIR := $(shell pkg-config --variable=includedir llama)
LLAMA_LIB_DIR := $(SYSTEM_LIB_DIR)
LLAMA_BIN_DIR := $(shell pkg-config --variable=prefix llama)/bin
else ifneq ($(wildcard $(DEPS)/runtime/usr/include/llama.h),)
UNPACKED := $(DEPS)/runtime
PREFIX_USED := $(UNPACKED)/usr
else
PREFIX_USED := $(DEPS)/conda
endif
endif

ifneq ($(PREFIX_USED),)
LLAMA_INCLUDE_DIR := $(or $(filter $(HIP_ROOT),$(UNPACKED)),$(PREFIX_USED))/include
LLAMA_LIB_DIR := $(patsubst %/libllama.so,%,$(firstword \
	$(wildcard $(addprefix $(PREFIX_USED)/,$(addsuffix /libllama.so,lib lib64 lib/*-linux-gnu)))))
LLAMA_BIN_DIR := $(PREFIX_USED)/bin
endif

GGML_MAJOR := $(word 3,$(subst ., ,$(notdir $(realpath $(LLAMA_LIB_DIR)/libggml.so))))
# Empty where ggml has its backends built in, or knows where they are.
BACKEND_DIR := $(patsubst %/,%,$(dir $(firstword $(wildcard $(addsuffix /libggml-cpu*.so, \
	$(LLAMA_LIB_DIR)/ggml/backends$(GGML_MAJOR) $(LLAMA_BIN_DIR))))))

# Each NAME:word defines HAVE_LLAMA_NAME when llama.h, without its comments, has that word.
LLAMA_FEATURES := \
	BATCH_EXT:llama_batch_ext_init \
	DELTA_NET_EXT:ggml_gated_delta_net_ext \
	LAZY_MODE:llama_lazy_mode \
	LOAD_MODE:llama_load_mode \
	N_OUTPUTS_MAX:n_outputs_max \
	N_OUTPUTS_MAX_PER_SEQ:n_outputs_max_per_seq \
	N_RS_SEQ:n_rs_seq \
	SUPPRESS_TOKENS:llama_vocab_get_suppress_tokens \
	VERSION:llama_version

LLAMA_WORDS := $(shell $(CC) -E -P -I$(LLAMA_INCLUDE_DIR) $(LLAMA_INCLUDE_DIR)/llama.h 2>/dev/null \
	| tr -cs 'A-Za-z0-9_' '\n' | sort -u)
feature_flag = $(if $(filter $(word 2,$(1)),$(LLAMA_WORDS)),-DHAVE_LLAMA_$(word 1,$(1)))

# Naming /usr/include with -isystem would break the C++ library's #include_next.
LLAMA_CPPFLAGS := $(addprefix -isystem ,$(filter-out /usr/include,$(LLAMA_INCLUDE_DIR))) \
	$(foreach feature,$(LLAMA_FEATURES),$(call feature_flag,$(subst :, ,$(feature))))

# The libraries are named by path, because the unpacked folder also holds a newer glibc, which -L
# would offer to the linker. That glibc is also why their symbols cannot all be resolved here.
LLAMA_LIBS := $(foreach name,llama ggml ggml-base,$(firstword \
	$(wildcard $(LLAMA_LIB_DIR)/lib$(name).so) -l$(name))) -Wl,--allow-shlib-undefined
ifeq ($(UNPACKED)$(filter /usr/lib%,$(LLAMA_LIB_DIR)),)
LLAMA_LIBS += -Wl,-rpath,$(call quote,$(abspath $(LLAMA_LIB_DIR)))
endif

.PHONY: check-runtime
check-runtime:
	@test -e '$(LLAMA_INCLUDE_DIR)/llama.h' -a -e '$(LLAMA_LIB_DIR)/libllama.so' || { \
		echo 'libllama was not found. Run `make setup`, or set LLAMA_PREFIX to where it is installed.' >&2; \
		exit 1; }
	@$(call can_plan,$(LLAMA_LIB_DIR)) || { \
		echo '$(LLAMA_LIB_DIR)/libllama.so does not export llama_get_memory_breakdown, which roomd' \
			'sizes each load with. Run `make setup`, or set LLAMA_PREFIX to llama.cpp b9222 or later.' >&2; \
		exit 1; }

$(BUILD)/obj/addon.txt: FORCE
	$(call record,$(HIP_ADDON))

$(BUILD)/with-runtime: scripts/write-launcher $(BUILD)/obj/flags.txt $(BUILD)/obj/addon.txt \
		| check-runtime
	$(call say,GEN) HIP_ADDON='$(HIP_ADDON)' \
		scripts/write-launcher $@ '$(BACKEND_DIR)' $(if $(UNPACKED),'$(LLAMA_LIB_DIR)')

# llama.cpp's own programs, for tests and benchmarks.
LLAMA_TOOLS := $(addprefix $(BUILD)/,llama-server llama-bench llama-quantize)

$(LLAMA_TOOLS): scripts/write-launcher $(BUILD)/with-runtime
	$(call say,GEN) scripts/write-launcher --tool $@ '$(LLAMA_BIN_DIR)/$(@F)'
