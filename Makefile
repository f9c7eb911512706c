# `make` builds; `make run` and `make test` also install what they need. See docs/install.md.

comma := ,
BUILD ?= build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean FORCE
MAKEFLAGS += --no-builtin-rules --no-print-directory

all:

sources = $(sort $(shell find $(wildcard $(1)) /dev/null -name '*.c' -o -name '*.cpp'))
objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename $(1)))
quote = '$(subst ','\'',$(1))'
# Prints a short line in place of the command, unless V=1.
say = $(if $(V),,@printf '  %-4s %s\n' $(1) $@;) mkdir -p $(@D);

include mk/runtime.mk mk/media.mk mk/install.mk

# Flags. CFLAGS, CXXFLAGS, CPPFLAGS and LDFLAGS are the user's, and come last.

PACKAGES := libmicrohttpd libcjson libsystemd inih libxxhash libcurl gnutls yaml-0.1
CFLAGS ?= $(if $(SANITIZE),-O1 -g1,-O2 -g)
CXXFLAGS ?= $(CFLAGS)
# A newer compiler's or header's warning must never stop a user's build, so warnings are errors
# only in CI, or with WERROR=-Werror.
WERROR ?= $(if $(CI),-Werror)
WARNINGS := -Wall -Wextra -Wformat-security $(WERROR)
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection
# Fortified calls bypass the sanitizers' interceptors.
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer,-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)

ALL_CPPFLAGS := -I. -D_GNU_SOURCE -D__HIP_PLATFORM_AMD__ $(LLAMA_CPPFLAGS) \
	$(addprefix -idirafter ,$(or $(ROCM_PATH),/opt/rocm)/include $(wildcard $(DEPS)/rocm-headers)) \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null)) $(CPPFLAGS)
ALL_CFLAGS = -std=c11 -pthread $(WARNINGS) $(HARDENING) $(SANITIZERS) $(CFLAGS)
ALL_CXXFLAGS = -std=c++17 -pthread $(WARNINGS) $(HARDENING) $(SANITIZERS) $(CXXFLAGS)
ALL_LDFLAGS = -pthread -pie -Wl,-z,relro,-z,now,--as-needed $(SANITIZERS) $(LDFLAGS)
LIBS := $(shell pkg-config --libs $(PACKAGES) 2>/dev/null) -lunistring -ledit -lresolv -ldl -lm

# Programs. Each links archives, so it takes only the objects and libraries that it refers to.

WORKER_SOURCES := $(filter-out $(MEDIA_LEFT_OUT),$(call sources,engine/worker))
CTL_SOURCES := $(call sources,ctl)
DAEMON_SOURCES := $(filter-out engine/worker/%, \
	$(call sources,base config systemd admission engine server))
PRODUCT_SOURCES := $(DAEMON_SOURCES) $(WORKER_SOURCES) $(CTL_SOURCES)

DAEMON_LIB := $(BUILD)/obj/daemon.a
WORKER_LIB := $(BUILD)/obj/worker.a
CTL_LIB := $(BUILD)/obj/ctl.a

# ROOMD_BUILD, of base/version.h.
BUILD_ID := $(BUILD)/obj/build_id

linked = $(filter %.o %.a,$^) $(BUILD_ID).o
link = $(call say,LINK) $(CC) $(ALL_LDFLAGS) -o $@ $(linked) $(1) $(LIBS)
link_worker = $(call say,LINK) $(CXX) $(ALL_LDFLAGS) -o $@ $(linked) $(MEDIA_LIBS) \
	$(LLAMA_LIBS) $(1) $(LIBS)

PROGRAMS := $(addprefix $(BUILD)/,roomd roomctl roomd-engine roomd-engine.bin)

all: $(PROGRAMS) $(BUILD)/with-runtime

$(BUILD)/roomd: $(call objects,server/main.c) $(DAEMON_LIB)
	$(call link)

$(BUILD)/roomctl: $(call objects,ctl/main.c) $(CTL_LIB) $(DAEMON_LIB)
	$(call link)

$(BUILD)/roomd-engine: scripts/write-launcher | $(BUILD)/roomd-engine.bin $(BUILD)/with-runtime
	$(call say,GEN) scripts/write-launcher --engine $@

$(BUILD)/roomd-engine.bin: $(call objects,engine/worker/main.c) $(WORKER_LIB) $(DAEMON_LIB)
	$(call link_worker)

$(DAEMON_LIB): $(call objects,$(filter-out %/main.c,$(DAEMON_SOURCES)))
$(WORKER_LIB): $(call objects,$(filter-out %/main.c,$(WORKER_SOURCES)))
$(CTL_LIB): $(call objects,$(filter-out %/main.c,$(CTL_SOURCES)))

# `q`, not `r`: objects in different folders share names.
$(BUILD)/obj/%.a: $(BUILD)/obj/sources.txt
	$(call say,AR) rm -f $@; $(AR) qcs $@ $(filter %.o,$^)

$(BUILD)/obj/%.o: %.c $(BUILD)/obj/flags.txt
	$(call say,CC) $(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MD -MP -c -o $@ $<

$(BUILD)/obj/%.o: %.cpp $(BUILD)/obj/flags.txt
	$(call say,CXX) $(CXX) $(ALL_CPPFLAGS) $(ALL_CXXFLAGS) -MD -MP -c -o $@ $<

$(call objects,$(WORKER_SOURCES)): | check-runtime
$(call objects,server/page/page.c): $(wildcard server/page/*)

# These files change only when their text does, so that new flags rebuild everything and a
# deleted source leaves its archive.
record = @mkdir -p $(@D); printf '%s\n' $(call quote,$(1)) | cmp -s - $@ || \
	printf '%s\n' $(call quote,$(1)) >$@
FLAGS := $(filter-out -Werror,$(CC) $(CXX) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(ALL_CXXFLAGS) \
	$(ALL_LDFLAGS) $(MEDIA_LIBS) $(LLAMA_LIBS))

$(BUILD)/obj/flags.txt: FORCE
	@pkg-config --print-errors --short-errors --exists $(PACKAGES) $(MEDIA_PACKAGES) || \
		{ echo 'Run `make setup` to install what the build needs.' >&2; exit 1; }
	$(call record,$(FLAGS))

$(BUILD)/obj/sources.txt: FORCE
	$(call record,$(PRODUCT_SOURCES) $(TEST_SOURCES))

# The hash is in an object of its own, outside the archives, so that a new one relinks only the
# programs that compare it.
hash_sources = find base config systemd admission engine server -name '.*' -prune -o \
	-regex '.*\.\(c\|cpp\|h\|def\)' -print | LC_ALL=C sort | xargs sha256sum | sha256sum | cut -c-16

$(BUILD_ID).c: FORCE
	$(call record,const char ROOMD_BUILD[] = ROOMD_VERSION "+$(shell $(hash_sources))";)

$(BUILD_ID).o: $(BUILD_ID).c $(BUILD)/obj/flags.txt
	$(call say,CC) $(CC) $(ALL_CFLAGS) -include base/version.h -c -o $@ $<

$(DAEMON_LIB): | $(BUILD_ID).o
$(addprefix $(BUILD)/,roomd roomctl roomd-engine.bin): $(BUILD_ID).c

clean:
	rm -rf $(call quote,$(BUILD))

include mk/tests.mk mk/lint.mk mk/tasks.mk

-include $(patsubst %.o,%.d,$(call objects,$(PRODUCT_SOURCES) $(TEST_SOURCES)))
