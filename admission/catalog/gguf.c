#include "admission/catalog/gguf.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"

enum {
    HEADER_MAX_BYTES = 256 << 20, /* the largest vocabularies take about 15 MiB */
    WINDOW_BYTES = 16 << 10,
    NUMBERS_READ_MAX = 1024, /* of an array: more than any model has layers */
    DIMENSIONS_MAX = 4,
    DEFAULT_ALIGNMENT_BYTES = 32,
    VALUE_STRING = 8,
    VALUE_ARRAY = 9,
};

/* By GGUF value type; 0 for a string or an array. */
static const uint8_t value_bytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

/* By ggml type. */
static const struct {
    const char *name;
    uint16_t elements, size_bytes;
} blocks[] = {
    [0] = {"F32", 1, 4},         [1] = {"F16", 1, 2},         [2] = {"Q4_0", 32, 18},
    [3] = {"Q4_1", 32, 20},      [6] = {"Q5_0", 32, 22},      [7] = {"Q5_1", 32, 24},
    [8] = {"Q8_0", 32, 34},      [9] = {"Q8_1", 32, 36},      [10] = {"Q2_K", 256, 84},
    [11] = {"Q3_K", 256, 110},   [12] = {"Q4_K", 256, 144},   [13] = {"Q5_K", 256, 176},
    [14] = {"Q6_K", 256, 210},   [15] = {"Q8_K", 256, 292},   [16] = {"IQ2_XXS", 256, 66},
    [17] = {"IQ2_XS", 256, 74},  [18] = {"IQ3_XXS", 256, 98}, [19] = {"IQ1_S", 256, 50},
    [20] = {"IQ4_NL", 32, 18},   [21] = {"IQ3_S", 256, 110},  [22] = {"IQ2_S", 256, 82},
    [23] = {"IQ4_XS", 256, 136}, [24] = {"I8", 1, 1},         [25] = {"I16", 1, 2},
    [26] = {"I32", 1, 4},        [27] = {"I64", 1, 8},        [28] = {"F64", 1, 8},
    [29] = {"IQ1_M", 256, 56},   [30] = {"BF16", 1, 2},       [34] = {"TQ1_0", 256, 54},
    [35] = {"TQ2_0", 256, 66},   [39] = {"MXFP4", 32, 17},    [40] = {"NVFP4", 64, 36},
    [41] = {"Q1_0", 128, 18},    [42] = {"Q2_0", 64, 18},
};

/* The first failure sticks, and later reads give zeros. */
struct gguf_reader {
    const char *path;
    const struct gguf_visitor *visitor;
    bool takes_any_kind;
    int fd;
    uint64_t file_bytes, at_bytes;
    uint64_t alignment_bytes;
    uint64_t data_bytes; /* where the last tensor ends, from the start of the data */
    const char *damage;
    int error;
    uint64_t window_start_bytes, window_end_bytes;
    uint8_t window[WINDOW_BYTES];
};

static void reject(struct gguf_reader *reader, const char *damage)
{
    if (!reader->damage)
        reader->damage = damage;
}

static void skip(struct gguf_reader *reader, uint64_t size_bytes)
{
    if (size_bytes > reader->file_bytes - reader->at_bytes)
        reject(reader, "is truncated: it ends inside its header; download it again");
    else if (size_bytes > HEADER_MAX_BYTES - reader->at_bytes)
        reject(reader, "is damaged: its header is larger than 256 MiB");
    else
        reader->at_bytes += size_bytes;
}

/* At most GGUF_TEXT_BYTES, valid until the next call. */
static const uint8_t *take(struct gguf_reader *reader, size_t size_bytes)
{
    static const uint8_t zeros[GGUF_TEXT_BYTES];
    uint64_t start_bytes = reader->at_bytes;
    skip(reader, size_bytes);
    if (!reader->damage && reader->at_bytes > reader->window_end_bytes) {
        ssize_t got_bytes = pread(reader->fd, reader->window, WINDOW_BYTES, (off_t)start_bytes);
        reader->error = got_bytes < 0 ? errno : 0;
        if (got_bytes < (ssize_t)size_bytes)
            reject(reader, "shrank while it was read");
        reader->window_start_bytes = start_bytes;
        reader->window_end_bytes = start_bytes + (uint64_t)got_bytes;
    }
    return reader->damage ? zeros : reader->window + (start_bytes - reader->window_start_bytes);
}

static uint64_t read_number(struct gguf_reader *reader, size_t size_bytes)
{
    const uint8_t *bytes = take(reader, size_bytes);
    uint64_t number = 0;
    while (size_bytes--)
        number = number << 8 | bytes[size_bytes];
    return number;
}

/* Keeps what fits, and returns the place of the whole. */
static struct gguf_place read_string(struct gguf_reader *reader, char out[GGUF_TEXT_BYTES])
{
    uint64_t size_bytes = read_number(reader, 8);
    struct gguf_place place = {reader->at_bytes, size_bytes};
    size_t kept_bytes = MIN(size_bytes, GGUF_TEXT_BYTES - 1);
    memcpy(out, take(reader, kept_bytes), kept_bytes);
    out[kept_bytes] = '\0';
    skip(reader, size_bytes - kept_bytes);
    return place;
}

static void skip_values(struct gguf_reader *reader, uint64_t type, uint64_t count)
{
    if (type >= COUNT_OF(value_bytes) || type == VALUE_ARRAY)
        reject(reader, "is damaged: its header has a value of an unknown type");
    else if (type != VALUE_STRING)
        skip(reader, MIN(count, (uint64_t)SIZE_MAX_BYTES) * value_bytes[type]);
    else
        while (count-- && !reader->damage)
            skip(reader, read_number(reader, 8));
}

static void note_number(struct gguf_reader *reader, const char *key, uint64_t number,
                        struct gguf_summary *out)
{
    int32_t capped = (int32_t)MIN(number, INT32_MAX);
    if (strcmp(key, "split.no") == 0)
        out->part_index = MIN(capped, UINT16_MAX);
    else if (strcmp(key, "split.count") == 0)
        out->part_count = MAX(capped, 1);
    else if (strcmp(key, "general.alignment") == 0)
        reader->alignment_bytes = (uint64_t)capped;
}

static void note_text(struct gguf_reader *reader, const char *key, const char *text)
{
    if (reader->takes_any_kind)
        return;
    if (strcmp(key, "general.architecture") == 0 && strcmp(text, "clip") == 0)
        reject(reader, "is a multimodal projector, not a model");
    if (strcmp(key, "general.type") == 0 && strcmp(text, "adapter") == 0)
        reject(reader, "is a LoRA adapter, not a model");
    if (strcmp(key, "general.type") == 0 && strcmp(text, "imatrix") == 0)
        reject(reader, "is an importance matrix, not a model");
}

static void read_array(struct gguf_reader *reader, const char *key, struct gguf_value *out)
{
    const struct gguf_visitor *visitor = reader->visitor;
    uint64_t type = read_number(reader, 4);
    out->kind = type == VALUE_STRING ? GGUF_TEXTS : GGUF_NUMBERS;
    out->count = read_number(reader, 8);
    out->place.offset_bytes = reader->at_bytes;
    uint64_t done = 0;
    if (type == VALUE_STRING && visitor->item && strcmp(key, visitor->listed_key) == 0) {
        for (char text[GGUF_TEXT_BYTES]; done < out->count && !reader->damage; done++) {
            read_string(reader, text);
            visitor->item(visitor->owner, done, text);
        }
    } else if (type < COUNT_OF(value_bytes) && value_bytes[type]) {
        for (; done < MIN(out->count, NUMBERS_READ_MAX); done++) {
            uint64_t number = read_number(reader, value_bytes[type]);
            out->number = MAX(out->number, number);
        }
    }
    skip_values(reader, type, out->count - done);
    out->place.size_bytes = reader->at_bytes - out->place.offset_bytes;
}

static void read_pair(struct gguf_reader *reader, struct gguf_summary *out)
{
    char key[GGUF_TEXT_BYTES];
    struct gguf_value value = {.kind = GGUF_NUMBER};
    read_string(reader, key);
    uint64_t type = read_number(reader, 4);
    if (!*key) {
        reject(reader, "is damaged: its header has a key without a name");
    } else if (type == VALUE_STRING) {
        value.kind = GGUF_TEXT;
        value.place = read_string(reader, value.text);
        note_text(reader, key, value.text);
    } else if (type == VALUE_ARRAY) {
        read_array(reader, key, &value);
    } else if (type < COUNT_OF(value_bytes)) {
        value.number = read_number(reader, value_bytes[type]);
        note_number(reader, key, value.number, out);
    } else {
        skip_values(reader, type, 1);
    }
    if (reader->visitor->pair && !reader->damage)
        reader->visitor->pair(reader->visitor->owner, key, &value);
}

static void read_tensor(struct gguf_reader *reader, struct gguf_summary *out)
{
    char name[GGUF_TEXT_BYTES];
    read_string(reader, name);
    uint64_t dimensions = read_number(reader, 4);
    uint64_t elements = 1, row_elements = 1;
    bool absurd = dimensions > DIMENSIONS_MAX;
    for (uint64_t i = 0; i < dimensions && !absurd; i++) {
        absurd = __builtin_mul_overflow(elements, read_number(reader, 8), &elements);
        row_elements = i ? row_elements : elements;
    }
    uint64_t type = read_number(reader, 4);
    uint64_t offset_bytes = read_number(reader, 8);
    if (absurd || MAX(elements, offset_bytes) > SIZE_MAX_BYTES ||
        out->tensor_bytes > SIZE_MAX_BYTES) {
        reject(reader, "is damaged: a tensor has an impossible shape or place");
        return;
    }
    /* A newer libllama may know a type that this table does not. */
    bool known = type < COUNT_OF(blocks) && blocks[type].elements;
    uint64_t size_bytes = known ? elements / blocks[type].elements * blocks[type].size_bytes : 0;
    out->tensor_bytes += (int64_t)size_bytes;
    if (strcmp(name, "per_layer_token_embd.weight") == 0)
        out->table_bytes += (int64_t)size_bytes;
    reader->data_bytes = MAX(reader->data_bytes, offset_bytes + size_bytes);
    struct gguf_tensor tensor = {name, known ? blocks[type].name : "", elements, row_elements};
    if (reader->visitor->tensor)
        reader->visitor->tensor(reader->visitor->owner, &tensor);
}

static void read_magic(struct gguf_reader *reader)
{
    if (!reader->file_bytes) {
        reject(reader, "is empty");
        return;
    }
    size_t size_bytes = MIN(reader->file_bytes, 4);
    const uint8_t *magic = take(reader, size_bytes);
    if (memcmp(magic, "GGUF", size_bytes) == 0)
        return;
    if (*magic == '<')
        reject(reader, "is not a GGUF file but a web page; download the file itself");
    else if (memcmp(magic, "vers", size_bytes) == 0)
        reject(reader, "is not a GGUF file but a Git LFS pointer; run 'git lfs pull'");
    else
        reject(reader, "is not a GGUF file: it does not start with 'GGUF'");
}

static void read_header(struct gguf_reader *reader, struct gguf_summary *out)
{
    read_magic(reader);
    uint64_t version = read_number(reader, 4);
    if (version != 2 && version != 3)
        reject(reader, "has an unsupported GGUF version: only little-endian 2 and 3 are read");
    uint64_t tensors = read_number(reader, 8);
    uint64_t pairs = read_number(reader, 8);
    while (pairs-- && !reader->damage)
        read_pair(reader, out);
    while (tensors-- && !reader->damage)
        read_tensor(reader, out);
    if (!reader->alignment_bytes || !powerof2(reader->alignment_bytes))
        reject(reader, "is damaged: its alignment is not a power of two");
}

static int cannot_read(const char *path, int error, struct fault *fault)
{
    return fault_set(fault, FAULT_SYSTEM, "cannot read '%.800s': %s", path, strerror(error));
}

static int open_reader(struct gguf_reader *reader, const char *path, struct fault *fault)
{
    *reader = (struct gguf_reader){.path = path, .alignment_bytes = DEFAULT_ALIGNMENT_BYTES};
    struct stat status;
    if (stat(path, &status) < 0)
        return cannot_read(path, errno, fault);
    if (!S_ISREG(status.st_mode))
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' is %s, not a GGUF file", path,
                         S_ISDIR(status.st_mode) ? "a folder" : "a pipe, socket or device");
    reader->file_bytes = (uint64_t)status.st_size;
    reader->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return reader->fd < 0 ? cannot_read(path, errno, fault) : 0;
}

/* Reports the first failure. */
static int close_reader(struct gguf_reader *reader, struct fault *fault)
{
    close(reader->fd);
    if (reader->error)
        return cannot_read(reader->path, reader->error, fault);
    if (reader->damage)
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' %s", reader->path, reader->damage);
    return 0;
}

int gguf_find_item(const char *path, struct gguf_place array, uint64_t index,
                   struct gguf_place *out, struct fault *fault)
{
    struct gguf_reader reader;
    char text[GGUF_TEXT_BYTES];
    if (open_reader(&reader, path, fault) < 0)
        return -1;
    skip(&reader, array.offset_bytes);
    skip_values(&reader, VALUE_STRING, index);
    *out = read_string(&reader, text);
    return close_reader(&reader, fault);
}

int gguf_read_text(const char *path, struct gguf_place place, struct buf *out, struct fault *fault)
{
    struct gguf_reader reader;
    if (open_reader(&reader, path, fault) < 0)
        return -1;
    skip(&reader, place.offset_bytes);
    for (uint64_t left_bytes = place.size_bytes; left_bytes && !reader.damage;) {
        size_t size_bytes = MIN(left_bytes, GGUF_TEXT_BYTES);
        buf_add(out, take(&reader, size_bytes), size_bytes);
        left_bytes -= size_bytes;
    }
    if (close_reader(&reader, fault) < 0)
        return -1;
    return out->failed ? fault_no_memory(fault) : 0;
}

static int summarize(const char *path, const struct gguf_visitor *visitor, bool takes_any_kind,
                     struct gguf_summary *out, struct fault *fault)
{
    struct gguf_reader reader;
    if (open_reader(&reader, path, fault) < 0)
        return -1;
    reader.visitor = visitor;
    reader.takes_any_kind = takes_any_kind;
    *out = (struct gguf_summary){.part_count = 1};
    read_header(&reader, out);
    if (close_reader(&reader, fault) < 0)
        return -1;
    uint64_t whole_bytes = roundup(reader.at_bytes, reader.alignment_bytes) + reader.data_bytes;
    if (reader.data_bytes && whole_bytes > reader.file_bytes)
        return fault_set(fault, FAULT_BAD_FILE,
                         "'%.800s' is truncated: it has %" PRIu64 " of the %" PRIu64
                         " bytes that its tensors need; finish the download",
                         path, reader.file_bytes, whole_bytes);
    return 0;
}

int gguf_summarize(const char *path, const struct gguf_visitor *visitor, struct gguf_summary *out,
                   struct fault *fault)
{
    return summarize(path, visitor, false, out, fault);
}

int gguf_summarize_companion(const char *path, const struct gguf_visitor *visitor,
                             struct gguf_summary *out, struct fault *fault)
{
    return summarize(path, visitor, true, out, fault);
}
