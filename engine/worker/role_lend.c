/* An engine that holds no model of its own, and lends its device to another host's. */
#include <signal.h>
#include <unistd.h>

#include "engine/worker/control_thread.h"
#include "engine/worker/llama/backend.h"
#include "engine/worker/llama/load.h"
#include "engine/worker/llama/rpc.h"
#include "engine/worker/process/channel.h"
#include "engine/worker/roles.h"

enum {
    WORKING_GAP_US = 200000
};

int role_lend(const struct engine_options *options, struct fault *fault)
{
    (void)signal(SIGPIPE, SIG_IGN);
    if (control_thread_start(fault) < 0)
        return -1;
    ggml_backend_dev_t device = backend_open(options->backend, options->pci, fault);
    int port = device
                   ? rpc_serve(device, options->lend_address, load_threads(options->threads), fault)
                   : -1;
    if (port < 0)
        return -1;
    channel_send(&(struct control_message){.kind = CONTROL_READY, .model.rpc_port = port});
    /* Only the borrower knows whether work is overdue, and it ends the lease if so. */
    for (;;) {
        control_thread_note_work();
        usleep(WORKING_GAP_US);
    }
}
