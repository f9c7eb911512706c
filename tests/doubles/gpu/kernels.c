#include "tests/doubles/gpu/kernels.h"

#include <elf.h>
#include <string.h>

#include "tests/doubles/gpu/buffers.h"
#include "tests/doubles/gpu/interpose.h"

enum {
    PAGE_BYTES = 4096,
};

static _Atomic bool sparing;

void kernels_spare_device(bool spare)
{
    sparing = spare;
}

static bool may_write(uint64_t address)
{
    return !sparing || !buffers_start(address);
}

static uint64_t dynamic_table(uint64_t base, Elf64_Sxword tag)
{
    const Elf64_Ehdr *header = memory_at(base);
    const Elf64_Phdr *segments = memory_at(base + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++) {
        if (segments[i].p_type != PT_DYNAMIC)
            continue;
        for (const Elf64_Dyn *entry = memory_at(base + segments[i].p_vaddr); entry->d_tag;
             entry++) {
            if (entry->d_tag == tag)
                return base + entry->d_un.d_ptr;
        }
    }
    return 0;
}

static const char *symbol_at(uint64_t base, uint64_t address)
{
    const Elf64_Sym *symbols = memory_at(dynamic_table(base, DT_SYMTAB));
    const char *names = memory_at(dynamic_table(base, DT_STRTAB));
    const uint32_t *hash = memory_at(dynamic_table(base, DT_HASH));
    for (uint32_t i = 0; symbols && names && hash && i < hash[1]; i++) {
        if (base + symbols[i].st_value == address)
            return names + symbols[i].st_name;
    }
    return "";
}

/* A loaded code object keeps its ELF header and its symbols. "" for a kernel without one. */
static const char *kernel_name(uint64_t descriptor)
{
    uint64_t start = buffers_start(descriptor);
    for (uint64_t base = descriptor / PAGE_BYTES * PAGE_BYTES; start && base >= start;
         base -= PAGE_BYTES) {
        if (!memcmp(memory_at(base), ELFMAG, SELFMAG))
            return symbol_at(base, descriptor);
    }
    return "";
}

/* HSA's copy kernels take a source and a destination for each phase, and then where both end. */
static void run_hsa_copy(const uint64_t *arguments)
{
    static const int ends[] = {8, 4}; /* the aligned kernel has four phases, the other two */
    uint64_t distance = arguments[1] - arguments[0];
    if (arguments[3] - arguments[2] != distance)
        return;
    for (size_t i = 0; i < sizeof ends / sizeof *ends; i++) {
        const uint64_t *end = &arguments[ends[i]];
        if (end[1] - end[0] == distance) {
            memmove(memory_at(arguments[1]), memory_at(arguments[0]), end[0] - arguments[0]);
            return;
        }
    }
}

void kernels_run(uint64_t descriptor, const uint64_t *arguments)
{
    const char *name = kernel_name(descriptor);
    if (!strcmp(name, "__amd_rocclr_copyBuffer.kd") && may_write(arguments[1])) {
        memmove(memory_at(arguments[1]), memory_at(arguments[0]), arguments[2]);
    } else if (!strcmp(name, "__amd_rocclr_fillBufferAligned.kd") && may_write(arguments[0])) {
        uint64_t units = (uint32_t)arguments[2], unit_bytes = arguments[2] >> 32;
        buffers_fill(arguments[0], arguments[3] - arguments[0], memory_at(arguments[1]),
                     units * unit_bytes);
    } else if (!*name && !sparing) { /* in a graph, a nameless kernel is rocBLAS's */
        run_hsa_copy(arguments);
    }
}
