/* Runs each argument against the ROCm layer: "report", "device" for HIP's current one, a library's
 * path to load it first, or a PCI address for its available bytes. */
#include <dlfcn.h>
#include <string.h>

#include "engine/worker/rocm/hip.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        char reason[ROCM_REASON_BYTES];
        int ordinal = -1;
        if (strcmp(argv[i], "report") == 0) {
            rocm_print_report(stdout);
        } else if (strcmp(argv[i], "device") == 0) {
            (void)hip_load(reason)->hipGetDevice(&ordinal);
            printf("%d\n", ordinal);
        } else if (argv[i][0] != '/') {
            printf("%lld\n", (long long)rocm_available_bytes(argv[i]));
        } else if (!dlopen(argv[i], RTLD_NOW)) {
            return 1;
        }
    }
    return 0;
}
