# `make install`, `uninstall` and `deb`. See docs/install.md.

PREFIX ?= /usr/local
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX:/=)),/etc,$(PREFIX)/etc)

# A runtime that set-up fetched lives in this tree, so the installed copy brings what it needs of it.
BUNDLED := $(or $(UNPACKED),$(filter $(DEPS)/conda,$(PREFIX_USED)))
install_variables = $(foreach name,BUILD DESTDIR PREFIX SYSCONFDIR BUNDLED LLAMA_LIB_DIR \
	BACKEND_DIR HIP_ADDON,$(name)=$(call quote,$($(name))))

.PHONY: install uninstall deb pack-deb

install: all
	@$(install_variables) packaging/install

uninstall:
	@$(install_variables) packaging/install --remove

# Packs in a second make, which sees the runtime that set-up fetched.
deb: setup
	@scripts/get-packages deb
	@$(MAKE) $(parallel) pack-deb

pack-deb: all
	@$(install_variables) packaging/write-deb
