#include "engine/worker/llama/transfer.h"

#include <dlfcn.h>
#include <ggml-backend.h>
#include <pthread.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "engine/worker/llama/turns.h"

enum {
    SMALL_BYTES = TRANSFER_WINDOW_BYTES / 8
};

static __typeof__(ggml_backend_tensor_get) *plain_get;
static __typeof__(ggml_backend_tensor_set) *plain_set;
static pthread_once_t found = PTHREAD_ONCE_INIT;
static _Thread_local bool joining;
static _Thread_local int64_t most_unbroken_cells;

/* The tensor of the last transfer. With a size, `bytes` has a copy of that much from `offset`. */
static struct {
    struct ggml_tensor *tensor;
    size_t offset, size_bytes;
    bool changed;
} window;
static char bytes[TRANSFER_WINDOW_BYTES];

static void find_ggml(void)
{
    plain_get = (__typeof__(plain_get))dlsym(RTLD_NEXT, "ggml_backend_tensor_get");
    plain_set = (__typeof__(plain_set))dlsym(RTLD_NEXT, "ggml_backend_tensor_set");
}

static void close_window(void)
{
    bool changed = window.changed;
    size_t size_bytes = window.size_bytes;
    window.changed = false;
    window.size_bytes = 0;
    if (changed)
        plain_set(window.tensor, bytes, window.offset, size_bytes);
}

/* Where the window has that part of the tensor, or NULL if it should go by itself. */
static char *place_in_window(const struct ggml_tensor *tensor, size_t offset, size_t size_bytes)
{
    bool follows = tensor == window.tensor && offset >= window.offset;
    if (follows && offset - window.offset + size_bytes <= window.size_bytes)
        return bytes + (offset - window.offset);
    bool is_near = follows && offset - window.offset < window.size_bytes + SMALL_BYTES;
    close_window();
    window.tensor = (struct ggml_tensor *)tensor;
    window.offset = offset;
    if (!is_near || size_bytes > SMALL_BYTES || offset + size_bytes > ggml_nbytes(tensor))
        return NULL;
    size_t window_bytes = MIN(sizeof bytes, ggml_nbytes(tensor) - offset);
    plain_get(tensor, bytes, offset, window_bytes);
    window.size_bytes = window_bytes;
    return bytes;
}

/* Other sequences' steps leave an idle one's keys and values in place, but move recurrent states.
 */
static bool holds_cells(const struct ggml_tensor *tensor)
{
    return text_starts_with(tensor->name, "cache_") &&
           (strstr(tensor->name, "k_l") || strstr(tensor->name, "v_l"));
}

void ggml_backend_tensor_get(const struct ggml_tensor *tensor, void *data, size_t offset,
                             size_t size)
{
    pthread_once(&found, find_ggml);
    if (joining && holds_cells(tensor))
        turns_offer();
    const char *place = joining ? place_in_window(tensor, offset, size) : NULL;
    if (place)
        memcpy(data, place, size);
    else
        plain_get(tensor, data, offset, size);
}

void ggml_backend_tensor_set(struct ggml_tensor *tensor, const void *data, size_t offset,
                             size_t size)
{
    pthread_once(&found, find_ggml);
    if (joining && tensor->ne[1] > most_unbroken_cells && turns_is_time_up() &&
        holds_cells(tensor)) {
        close_window(); /* it also has cells of the others, which a step changes */
        turns_offer();
    }
    char *place = joining ? place_in_window(tensor, offset, size) : NULL;
    if (!place) {
        plain_set(tensor, data, offset, size);
        return;
    }
    memcpy(place, data, size);
    window.changed = true;
}

void transfer_begin(int64_t unbroken_cells)
{
    most_unbroken_cells = unbroken_cells;
    joining = true;
    /* Another thread may have paused with it open. */
    window.tensor = NULL;
    window.size_bytes = 0;
}

void transfer_end(void)
{
    joining = false;
    close_window();
    window.tensor = NULL;
}
