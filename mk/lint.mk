# Linters and formatters. FILES narrows the C and C++ ones: `make tidy FILES="base/buf.c"`.

VENV := $(DEPS)/venv
FILES ?= $(PRODUCT_SOURCES) $(MEDIA_LEFT_OUT) $(TEST_SOURCES) \
	$(shell find $(wildcard base config systemd admission engine server ctl tests) -name '*.h')
SHELL_SCRIPTS = $(shell grep -rlIE '^.!/bin/(ba)?sh' $(wildcard scripts .ci packaging tests)) packaging/completion.bash
TIDY_TARGETS := $(addprefix tidy/,$(filter %.c %.cpp,$(FILES)))

.PHONY: lint lint-format lint-python lint-shell tidy format $(TIDY_TARGETS)

lint: lint-format lint-python lint-shell tidy

lint-format:
	@clang-format --dry-run --Werror $(FILES)

lint-python:
	$(VENV)/bin/ruff format --check --quiet
	$(VENV)/bin/ruff check --quiet
	$(VENV)/bin/mypy

lint-shell:
	shellcheck $(SHELL_SCRIPTS)

tidy: $(TIDY_TARGETS)

$(TIDY_TARGETS): tidy/%: %
	@echo '  TIDY $<'; clang-tidy --quiet $< -- $(ALL_CPPFLAGS) -fno-caret-diagnostics \
		-std=$(if $(filter %.c,$<),c11,c++17) -Wall -Wextra

format:
	@clang-format -i $(FILES)
ifeq ($(origin FILES),file)
	$(VENV)/bin/ruff check --quiet --select I --fix
	$(VENV)/bin/ruff format --quiet
endif

# Rewrites what is made from config/table.c.
.PHONY: settings
settings: $(BUILD)/tests/tools/write_settings
	@$< sample >$(BUILD)/settings.tmp && cp $(BUILD)/settings.tmp config/roomd.conf
	@$< manual docs/configuration.md >$(BUILD)/settings.tmp && \
		cp $(BUILD)/settings.tmp docs/configuration.md
