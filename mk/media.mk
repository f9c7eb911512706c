# Media need a libmtmd that can size a projector, a libllama that takes rows, and libraries
# to decode them. Without the first two, the engine serves every model as text.

MTMD_LIB := $(wildcard $(LLAMA_LIB_DIR)/libmtmd.so)
CAN_PROJECT := $(and $(MTMD_LIB),$(filter llama_batch_ext_init,$(LLAMA_WORDS)),$(shell \
	grep -qs 'struct mtmd_memory_usage' $(call quote,$(LLAMA_INCLUDE_DIR)/mtmd.h) && echo yes))

MEDIA_SOURCES := $(call sources,engine/worker/media)
MEDIA_ABSENT := engine/worker/media/absent.c
MEDIA_LEFT_OUT := $(if $(CAN_PROJECT),$(MEDIA_ABSENT),$(filter-out $(MEDIA_ABSENT),$(MEDIA_SOURCES)))

MEDIA_PACKAGES := $(if $(CAN_PROJECT),GraphicsMagick sndfile samplerate)
MEDIA_LIBS := $(if $(CAN_PROJECT),$(MTMD_LIB))

# The engine opens those libraries by the names that the linker would have recorded.
soname = $(shell objdump -p "$$($(CC) -print-file-name=lib$(1).so)" 2>/dev/null | sed -n 's/ *SONAME *//p')

$(BUILD)/obj/engine/worker/media/picture.o tidy/engine/worker/media/picture.c: private ALL_CPPFLAGS += \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags GraphicsMagick 2>/dev/null)) \
	-DPICTURE_LIBRARY='"$(call soname,GraphicsMagick)"'
$(BUILD)/obj/engine/worker/media/sound.o tidy/engine/worker/media/sound.c: private ALL_CPPFLAGS += \
	-DSOUND_LIBRARY='"$(call soname,sndfile)"' -DRESAMPLING_LIBRARY='"$(call soname,samplerate)"'
