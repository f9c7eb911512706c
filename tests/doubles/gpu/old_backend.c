/* While double/reads_host_buffers is 1, the HIP backend answers as the builds do that compute on
 * host buffers in place. */
#include <ggml-backend.h>
#include <string.h>

#include "tests/doubles/gpu/interpose.h"
#include "tests/doubles/gpu/tree.h"

REPLACE(bool, ggml_backend_dev_supports_buft,
        (ggml_backend_dev_t device, ggml_backend_buffer_type_t type))
{
    if (!strcmp(NEXT(ggml_backend_buft_name)(type), "ROCm_Host") &&
        strstr(NEXT(ggml_backend_dev_name)(device), "ROCm") &&
        tree_number("double/reads_host_buffers", ""))
        return true;
    return NEXT(ggml_backend_dev_supports_buft)(device, type);
}
