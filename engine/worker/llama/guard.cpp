#include "engine/worker/llama/guard.h"

#include <cstring>
#include <exception>
#include <map>
#include <string>
#include <vector>

extern "C" {
#include "engine/process/log_clues.h"
#include "engine/worker/llama/transfer.h"
}

/* libllama exports these but installs no header for them. A test checks the layout. */
struct llama_memory_breakdown_data {
    size_t model, context, compute;
};
std::map<ggml_backend_buffer_type_t, llama_memory_breakdown_data>
llama_get_memory_breakdown(const llama_context *context);
const std::vector<std::pair<std::string, ggml_tensor *>> &
llama_internal_get_tensor_map(const llama_model *model);

#ifdef HAVE_LLAMA_BATCH_EXT
/* Likewise before llama.cpp 1.0. From then on these repeat llama.h, and take its C linkage. */
void llama_set_embeddings_nextn(llama_context *context, bool value, bool masked);
float *llama_get_embeddings_nextn_ith(llama_context *context, int32_t index);
#endif

namespace
{

template <typename Work> int guarded(struct fault *fault, fault_kind kind, const Work &work)
{
    try {
        work();
        return 0;
    } catch (const std::exception &error) {
        return fault_set(fault, log_clues_say_no_room(error.what()) ? FAULT_NO_ROOM : kind, "%s",
                         error.what());
    } catch (...) {
        return fault_set(fault, kind, "libllama threw an unknown exception");
    }
}

template <typename Work> size_t bytes_or_zero(const Work &work, int64_t unbroken_cells = INT64_MAX)
{
    struct fault ignored;
    size_t size_bytes = 0;
    transfer_begin(unbroken_cells);
    guarded(&ignored, FAULT_ENGINE, [&] { size_bytes = work(); });
    return guarded(&ignored, FAULT_ENGINE, transfer_end) == 0 ? size_bytes : 0;
}

/* Pinned host buffers belong to a GPU, and repacked weights are not called host buffers. */
bool is_on_device(ggml_backend_buffer_type_t type)
{
    ggml_backend_dev_t device = ggml_backend_buft_get_device(type);
    return !ggml_backend_buft_is_host(type) && device != nullptr &&
           ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_CPU;
}

} // namespace

int guard_run(void (*work)(void *data), void *data, struct fault *fault)
{
    return guarded(fault, FAULT_ENGINE, [&] { work(data); });
}

int guard_tokenize(const llama_vocab *vocab, const char *text, int32_t text_bytes,
                   llama_token *tokens, int32_t capacity, bool parse_special, int32_t *out,
                   struct fault *fault)
{
    return guarded(fault, FAULT_INVALID, [&] {
        *out = llama_tokenize(vocab, text, text_bytes, tokens, capacity, false, parse_special);
    });
}

size_t guard_state_size(llama_context *context, llama_seq_id sequence, llama_state_seq_flags flags)
{
    return bytes_or_zero([&] { return llama_state_seq_get_size_ext(context, sequence, flags); });
}

size_t guard_state_get(llama_context *context, uint8_t *out, size_t size_bytes,
                       llama_seq_id sequence, llama_state_seq_flags flags)
{
    return bytes_or_zero(
        [&] { return llama_state_seq_get_data_ext(context, out, size_bytes, sequence, flags); });
}

size_t guard_state_set(llama_context *context, const uint8_t *data, size_t size_bytes,
                       llama_seq_id sequence, llama_state_seq_flags flags)
{
    return bytes_or_zero(
        [&] { return llama_state_seq_set_data_ext(context, data, size_bytes, sequence, flags); });
}

size_t guard_state_save(llama_context *context, const char *path, llama_seq_id sequence)
{
    const llama_token none = 0;
    return bytes_or_zero(
        [&] { return llama_state_seq_save_file(context, path, sequence, &none, 0); });
}

size_t guard_state_load(llama_context *context, const char *path, llama_seq_id sequence,
                        int64_t unbroken_cells)
{
    llama_token none = 0;
    size_t count = 0;
    return bytes_or_zero(
        [&] { return llama_state_seq_load_file(context, path, sequence, &none, 0, &count); },
        unbroken_cells);
}

void guard_give_hidden_rows([[maybe_unused]] llama_context *context, [[maybe_unused]] bool all)
{
#ifdef HAVE_LLAMA_BATCH_EXT
    llama_set_embeddings_nextn(context, true, !all);
#endif
}

const float *guard_hidden_row([[maybe_unused]] llama_context *context,
                              [[maybe_unused]] int32_t index)
{
#ifdef HAVE_LLAMA_BATCH_EXT
    return llama_get_embeddings_nextn_ith(context, index);
#else
    return nullptr;
#endif
}

/* A dry run says nothing of them. But libllama keeps them apart from the CPU's other tensors, of
 * which the input embeddings are one, and maps them in a real load. */
int64_t guard_lazy_bytes([[maybe_unused]] const llama_model *model)
{
    size_t size_bytes = 0;
#ifdef HAVE_LLAMA_LAZY_MODE
    auto is_plain = [](const ggml_tensor *tensor) {
        const char *name =
            tensor->buffer != nullptr ? ggml_backend_buffer_name(tensor->buffer) : "";
        return std::strcmp(name, "CPU") == 0 || std::strcmp(name, "CPU_Mapped") == 0;
    };
    const ggml_backend_buffer *resident = nullptr;
    for (const auto &[name, tensor] : llama_internal_get_tensor_map(model))
        if (name == "token_embd.weight" && is_plain(tensor))
            resident = tensor->buffer;
    for (const auto &[name, tensor] : llama_internal_get_tensor_map(model))
        if (resident != nullptr && tensor->buffer != resident && is_plain(tensor))
            size_bytes += ggml_nbytes(tensor);
#endif
    return static_cast<int64_t>(size_bytes);
}

int guard_breakdown(const llama_context *context, const ggml_backend_dev_t *peers,
                    engine_plan_step *out, struct fault *fault)
{
    out->weights = out->kv = out->compute = ::need{};
    for (engine_share &share : out->shares)
        share = engine_share{};
    return guarded(fault, FAULT_ENGINE, [&] {
        for (const auto &entry : llama_get_memory_breakdown(context)) {
            size_t peer = 0;
            while (peers[peer] != nullptr &&
                   ggml_backend_dev_buffer_type(peers[peer]) != entry.first)
                peer++;
            if (peers[peer] != nullptr) {
                out->shares[peer].stored_bytes =
                    static_cast<int64_t>(entry.second.model + entry.second.context);
                out->shares[peer].compute_bytes = static_cast<int64_t>(entry.second.compute);
                continue;
            }
            auto pool = is_on_device(entry.first) ? &need::device_bytes : &need::host_bytes;
            out->weights.*pool += static_cast<int64_t>(entry.second.model);
            out->kv.*pool += static_cast<int64_t>(entry.second.context);
            out->compute.*pool += static_cast<int64_t>(entry.second.compute);
        }
        out->weights.host_bytes -= guard_lazy_bytes(llama_get_model(context));
    });
}
