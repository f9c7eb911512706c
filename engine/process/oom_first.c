#include "engine/process/oom_first.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"

static void write_setting(const char *path, const char *value)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || write(fd, value, strlen(value)) < 0)
        log_info("cannot write %s: %m", path);
    if (fd >= 0)
        close(fd);
}

void oom_first_become(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* The OOM killer cannot see GPU memory, and would otherwise pick a bystander. */
    write_setting("/proc/self/oom_score_adj", "1000");
    /* A dump would hold prompts and delay the memory's return. One that is piped to a program
     * ignores the limit, but not the filter. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    write_setting("/proc/self/coredump_filter", "0");
}
