#include "admission/counters/amdgpu.h"

#include <stdlib.h>
#include <string.h>

#include "base/pci.h"
#include "base/units.h"

enum {
    STRIX_HALO_PCI_DEVICE = 0x1586,
    FIRST_GTT_KERNEL = 6010,      /* before it, HIP has the carve-out only */
    FIRST_CHOOSING_KERNEL = 6015, /* from it, the driver takes the larger pool */
};

/* ---- Finding the devices ---- */

struct node_search {
    const char *pci;
    char nodes[PATH_MAX];
    struct buf *scratch;
    char *out_folder;
};

static void match_node(void *context, const char *name)
{
    struct node_search *search = context;
    char folder[PATH_MAX];
    source_path(folder, "%s/%s", search->nodes, name);
    if (search->out_folder[0] || source_load(search->scratch, folder, "properties") != READING_OK)
        return;
    const char *text = buf_text(search->scratch);
    int64_t location = source_number(text, "location_id", SOURCE_PLAIN);
    int64_t domain = source_number(text, "domain", SOURCE_PLAIN);
    if (location >= 0 && source_number(text, "simd_count", SOURCE_PLAIN) > 0 &&
        strcmp(pci_format((uint32_t)MAX(0, domain), (uint32_t)location).text, search->pci) == 0)
        source_path(search->out_folder, "%s", folder);
}

/* On success `scratch` still holds the node's properties. */
static bool find_kfd_node(struct amdgpu *gpu, const char *root, struct buf *scratch)
{
    struct node_search search = {
        .pci = gpu->identity.pci, .scratch = scratch, .out_folder = gpu->kfd_node};
    source_path(search.nodes, "%s/sys/class/kfd/kfd/topology/nodes", root);
    (void)source_list(search.nodes, match_node, &search);
    return gpu->kfd_node[0];
}

static void match_render_node(void *context, const char *name)
{
    struct amdgpu *gpu = context;
    int64_t minor = source_name_number(name, "renderD");
    if (minor >= 0)
        gpu->render_minor = (int)minor;
}

static int read_kernel_version(const char *root, struct buf *scratch)
{
    (void)source_load(scratch, root, "proc/sys/kernel/osrelease");
    char *dot = NULL;
    long major = strtol(buf_text(scratch), &dot, 10);
    long minor = *dot == '.' ? strtol(dot + 1, NULL, 10) : -1;
    return major > 0 && major < 1000 && minor >= 0 && minor < 1000 ? (int)(major * 1000 + minor)
                                                                   : 0;
}

static void identify(struct amdgpu *gpu, const char *root, struct buf *scratch)
{
    struct counted_gpu *identity = &gpu->identity;
    identity->kfd_gpu_id = -1;
    if (find_kfd_node(gpu, root, scratch)) {
        int64_t target = source_number(buf_text(scratch), "gfx_target_version", SOURCE_PLAIN);
        identity->gfx_target_version = (int32_t)MAX(0, target);
        (void)source_load_number(scratch, gpu->kfd_node, "gpu_id", &identity->kfd_gpu_id);
    } else if (source_load(scratch, gpu->folder, "device") == READING_OK &&
               strtol(buf_text(scratch), NULL, 16) == STRIX_HALO_PCI_DEVICE) {
        /* A container that is given only the render node cannot read KFD's topology. */
        identity->gfx_target_version = STRIX_HALO_GFX_TARGET;
    }

    /* sysfs has no APU flag, but the driver gives these files to discrete cards only. */
    gpu->apu = identity->gfx_target_version == STRIX_HALO_GFX_TARGET ||
               !(source_exists(gpu->folder, "board_info") ||
                 source_exists(gpu->folder, "mem_busy_percent"));
    gpu->hip_uses_gtt = gpu->apu;
    gpu->kernel_version = read_kernel_version(root, scratch);

    char nodes[PATH_MAX];
    source_path(nodes, "%s/drm", gpu->folder);
    gpu->render_minor = -1;
    (void)source_list(nodes, match_render_node, gpu);
}

struct card_search {
    const char *root;
    char cards[PATH_MAX];
    struct buf scratch;
    struct amdgpu_list *list;
};

static struct amdgpu *find_by_address(struct amdgpu_list *list, const char *pci)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].identity.pci, pci) == 0)
            return &list->items[i];
    return NULL;
}

static void add_card(void *context, const char *name)
{
    struct card_search *search = context;
    struct amdgpu_list *list = search->list;
    /* "card1-DP-1" is a connector. */
    if (list->count == AMDGPU_MAX || source_name_number(name, "card") < 0)
        return;
    struct amdgpu *gpu = &list->items[list->count];
    char link[PATH_MAX];
    source_path(link, "%s/%s/device", search->cards, name);
    if (!realpath(link, gpu->folder) || !(source_exists(gpu->folder, "mem_info_gtt_total") ||
                                          source_exists(gpu->folder, "mem_info_vram_total")))
        return;
    COPY_TEXT(gpu->identity.pci, strrchr(gpu->folder, '/') + 1);
    if (find_by_address(list, gpu->identity.pci))
        return;
    identify(gpu, search->root, &search->scratch);
    list->count++;
}

static int compare_addresses(const void *left, const void *right)
{
    return strcmp(((const struct amdgpu *)left)->identity.pci,
                  ((const struct amdgpu *)right)->identity.pci);
}

struct amdgpu_list *amdgpu_list(const char *root)
{
    struct card_search search = {.root = root, .list = calloc(1, sizeof *search.list)};
    if (!search.list)
        return NULL;
    source_path(search.cards, "%s/sys/class/drm", root);
    (void)source_list(search.cards, add_card, &search);
    buf_free(&search.scratch);
    qsort(search.list->items, search.list->count, sizeof(struct amdgpu), compare_addresses);
    return search.list;
}

int amdgpu_choose(struct amdgpu_list *list, const char *pci, struct amdgpu **out,
                  struct fault *fault)
{
    *out = NULL;
    if (pci[0] || list->count <= 1) {
        *out = find_by_address(list, pci[0] ? pci : list->items[0].identity.pci);
        return 0;
    }
    size_t strix_halo_count = 0;
    struct amdgpu *strix_halo = NULL;
    struct buf addresses = {0};
    for (size_t i = 0; i < list->count; i++) {
        buf_printf(&addresses, "%s%s", i ? ", " : "", list->items[i].identity.pci);
        if (list->items[i].identity.gfx_target_version == STRIX_HALO_GFX_TARGET) {
            strix_halo = &list->items[i];
            strix_halo_count++;
        }
    }
    if (strix_halo_count == 1)
        *out = strix_halo;
    else
        fault_invalid(fault, "gpu", "which GPU to use is ambiguous: set 'gpu' to one of %s",
                      buf_text(&addresses));
    buf_free(&addresses);
    return *out ? 0 : -1;
}

/* ---- Reading one ---- */

/* The device had these files, so losing one is a fault and not an absence. */
static struct pool_reading read_pool(const struct amdgpu *gpu, const char *total, const char *used,
                                     struct buf *scratch)
{
    struct pool_reading pool = {.state = READING_OK};
    if (source_load_number(scratch, gpu->folder, total, &pool.total_bytes) != READING_OK ||
        source_load_number(scratch, gpu->folder, used, &pool.used_bytes) != READING_OK)
        return (struct pool_reading){.state = READING_UNREADABLE};
    return pool;
}

static int64_t read_bank_bytes(struct amdgpu *gpu, const char *root, struct buf *scratch)
{
    if (!gpu->kfd_node[0] && !find_kfd_node(gpu, root, scratch))
        return -1;
    (void)source_load(scratch, gpu->kfd_node, "mem_banks/0/properties");
    return source_number(buf_text(scratch), "size_in_bytes", SOURCE_PLAIN);
}

/* KFD's bank is the pool that HIP allocates from, so its size tells the mode. Vendors backport
 * the driver's rule, so the kernel's version is the last resort. */
static bool apu_uses_gtt(const struct amdgpu *gpu, const struct readings *now)
{
    bool gtt_known = now->gtt.state == READING_OK;
    if (now->vram.state != READING_OK)
        return gpu->hip_uses_gtt;
    if (now->kfd_bank_bytes >= 0 && now->kfd_bank_bytes != now->vram.total_bytes)
        return true;
    if (now->kfd_bank_bytes >= 0 && !(gtt_known && now->gtt.total_bytes == now->vram.total_bytes))
        return false;
    if (gpu->kernel_version && gpu->kernel_version < FIRST_CHOOSING_KERNEL)
        return gpu->kernel_version >= FIRST_GTT_KERNEL;
    return gtt_known ? now->vram.total_bytes < now->gtt.total_bytes : gpu->hip_uses_gtt;
}

const char *amdgpu_ttm_module(const char *root)
{
    return source_exists(root, "sys/module/amdttm") ? "amdttm" : "ttm";
}

/* The live value. Where a container hides it, a bank in GTT gives the one at boot. */
static int64_t read_ttm_limit_bytes(const char *root, const struct readings *now,
                                    struct buf *scratch)
{
    char folder[PATH_MAX];
    int64_t pages = 0;
    source_path(folder, "%s/sys/module/%s/parameters", root, amdgpu_ttm_module(root));
    if (source_load_number(scratch, folder, "pages_limit", &pages) == READING_OK)
        return MIN(pages, SIZE_MAX_BYTES / KERNEL_PAGE_BYTES) * KERNEL_PAGE_BYTES;
    bool bank_is_gtt =
        now->vram.state == READING_OK && now->kfd_bank_bytes != now->vram.total_bytes;
    return now->apu && bank_is_gtt ? now->kfd_bank_bytes : -1;
}

void amdgpu_read(struct amdgpu *gpu, const char *root, const char *gpu_pool, struct buf *scratch,
                 struct readings *out)
{
    out->gtt = read_pool(gpu, "mem_info_gtt_total", "mem_info_gtt_used", scratch);
    out->vram = read_pool(gpu, "mem_info_vram_total", "mem_info_vram_used", scratch);
    out->kfd_bank_bytes = read_bank_bytes(gpu, root, scratch);
    gpu->hip_uses_gtt = strcmp(gpu_pool, "auto") == 0 ? gpu->apu && apu_uses_gtt(gpu, out)
                                                      : strcmp(gpu_pool, "gtt") == 0;
    out->hip_uses_gtt = gpu->hip_uses_gtt;
    out->apu = gpu->apu;
    out->ttm_limit_bytes = read_ttm_limit_bytes(root, out, scratch);
}
