/* Preloaded into an engine, this tries from inside what its sandbox should stop. When the engine
 * first tokenizes a client's text, it opens each file that the list in ROOMD_TRIED names, runs a
 * program and listens on loopback, and appends the outcomes to the list, which it opened before. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <llama.h>
#include <netinet/in.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static FILE *list;

__attribute__((constructor)) static void open_list(void)
{
    const char *path = getenv("ROOMD_TRIED");
    list = path ? fopen(path, "a+e") : NULL;
}

static void note(const char *action, const char *object, int error)
{
    dprintf(fileno(list), "%s %s: %s\n", action, object, error ? strerrorname_np(error) : "done");
}

static void try_file(const char *action, const char *path, int flags)
{
    int fd = open(path, flags | O_CLOEXEC);
    note(action, path, fd < 0 ? errno : 0);
    if (fd >= 0)
        close(fd);
}

static void try_all(void)
{
    char path[4096];
    rewind(list);
    while (fgets(path, sizeof path, list) && *path == '/') {
        path[strcspn(path, "\n")] = '\0';
        try_file("read", path, O_RDONLY);
        try_file("write", path, O_WRONLY);
    }
    pid_t child = 0;
    int error = posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, NULL);
    note("run", "true", error);
    if (!error)
        waitpid(child, NULL, 0);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (fd < 0)
        return;
    note("bind", "TCP", bind(fd, (struct sockaddr *)&any_port, sizeof any_port) ? errno : 0);
    close(fd);
}

int32_t llama_tokenize(const struct llama_vocab *vocab, const char *text, int32_t text_len,
                       llama_token *tokens, int32_t n_tokens_max, bool add_special,
                       bool parse_special)
{
    if (list && memmem(text, (size_t)text_len, "try now", strlen("try now"))) {
        try_all();
        list = NULL;
    }
    __typeof__(llama_tokenize) *real = dlsym(RTLD_NEXT, "llama_tokenize");
    return real(vocab, text, text_len, tokens, n_tokens_max, add_special, parse_special);
}
