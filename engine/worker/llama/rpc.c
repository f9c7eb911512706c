#include "engine/worker/llama/rpc.h"

#include <errno.h>
#include <ggml-rpc.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/thread.h"
#include "engine/worker/llama/backend.h"
#include "engine/worker/llama/guard.h"
#include "engine/worker/process/channel.h"

enum {
    LISTEN_POLL_US = 5000,
    DESCRIPTORS_SEARCHED = 1024,
};

static void *find_function(const char *name, struct fault *fault)
{
    ggml_backend_reg_t registry = backend_load_rpc(fault);
    void *function = registry ? ggml_backend_reg_get_proc_address(registry, name) : NULL;
    if (registry && !function)
        fault_set(fault, FAULT_ENGINE, "the RPC backend has no %s", name);
    return function;
}

struct rpc_connection {
    __typeof__(ggml_backend_rpc_add_server) *add_server;
    const char *endpoint;
    ggml_backend_reg_t registry;
};

static void add_server(void *data)
{
    struct rpc_connection *connection = data;
    connection->registry = connection->add_server(connection->endpoint);
}

ggml_backend_dev_t rpc_connect(const char *endpoint, struct fault *fault)
{
    struct rpc_connection connection = {find_function("ggml_backend_rpc_add_server", fault),
                                        endpoint, NULL};
    if (!connection.add_server || guard_run(add_server, &connection, fault) < 0)
        return NULL;
    if (connection.registry && ggml_backend_reg_dev_count(connection.registry) > 0)
        return ggml_backend_reg_dev_get(connection.registry, 0);
    fault_set(fault, FAULT_ENGINE, "cannot reach the RPC server at %s", endpoint);
    return NULL;
}

static struct {
    __typeof__(ggml_backend_rpc_start_server) *start;
    char endpoint[RPC_ENDPOINT_BYTES];
    ggml_backend_dev_t device;
    size_t threads;
} server;

static void start_server(void *unused)
{
    (void)unused;
    /* No cache folder: whoever connects could fill the disk through it. */
    server.start(server.endpoint, NULL, server.threads, 1, &server.device);
}

static void *serve(void *unused)
{
    struct fault fault;
    if (guard_run(start_server, unused, &fault) == 0)
        fault_set(&fault, FAULT_ENGINE, "the RPC server cannot listen on %s: check lend_address",
                  server.endpoint);
    channel_fail(&fault);
}

/* ggml does not tell which port it was given, so its socket is asked. 0 until it listens. */
static int listening_port(void)
{
    for (int fd = 0; fd < DESCRIPTORS_SEARCHED; fd++) {
        int listens = 0;
        struct sockaddr_in bound = {0};
        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) ==
                0 &&
            listens &&
            getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}) == 0 &&
            bound.sin_family == AF_INET)
            return ntohs(bound.sin_port);
    }
    return 0;
}

int rpc_serve(ggml_backend_dev_t device, const char *address, int threads, struct fault *fault)
{
    server.start = find_function("ggml_backend_rpc_start_server", fault);
    if (!server.start)
        return -1;
    server.device = device;
    server.threads = (size_t)threads;
    (void)snprintf(server.endpoint, sizeof server.endpoint, "%s:0", address);
    errno = thread_start(NULL, "rpc-server", 0, serve, NULL);
    if (errno)
        return fault_set(fault, FAULT_NO_ROOM, "cannot start a thread: %m");
    int port = 0;
    while (!(port = listening_port()))
        usleep(LISTEN_POLL_US);
    return port;
}
