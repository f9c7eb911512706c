/* roomctl pull: fetches a model from Hugging Face into a models folder. It needs no daemon. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/units.h"
#include "ctl/cli/command.h"
#include "ctl/cli/screen.h"
#include "ctl/pull/download.h"
#include "ctl/pull/folder.h"
#include "ctl/pull/source.h"

enum {
    OPTION_DIR = OPTION_FIRST_OWN,
    OPTION_CONFIG,
    OPTION_MODEL_ONLY,
};

static const struct option options[] = {
    {"dir", required_argument, NULL, OPTION_DIR},
    {"config", required_argument, NULL, OPTION_CONFIG},
    {"model-only", no_argument, NULL, OPTION_MODEL_ONLY},
    COMMON_OPTIONS,
};

static const char help[] =
    "usage: roomctl pull OWNER/REPO[:QUANT] [--dir DIR] [--config FILE] [--model-only]\n"
    "\n"
    "Fetches a GGUF model from Hugging Face, checks it and prints its path. Run it again to\n"
    "resume. QUANT is a quantisation (default: Q4_K_M or the like) or a file's name.\n"
    "It reads HF_TOKEN and HF_ENDPOINT, and needs no daemon.\n"
    "\n"
    "  --dir DIR            the models folder (default: the service's, else ./models)\n"
    "  --config FILE        use the first models folder of these settings\n"
    "  --model-only         leave out the model's projector and prediction head\n";

static int check_space(const struct download *parts, int count, const char *root,
                       struct fault *fault)
{
    int64_t missing_bytes = 0;
    for (int i = 0; i < count; i++)
        missing_bytes += parts[i].missing_bytes;
    struct statvfs disk;
    /* Some network file systems report no size at all. */
    if (fstatvfs(parts->folder_fd, &disk) < 0 || !disk.f_blocks)
        return 0;
    int64_t free_bytes = (int64_t)(disk.f_bavail * disk.f_frsize);
    if (missing_bytes <= free_bytes)
        return 0;
    return fault_set(fault, FAULT_NO_ROOM,
                     "no room on the disk: %s are to fetch, and %s has %s free",
                     size_format(missing_bytes).text, root, size_format(free_bytes).text);
}

/* The daemon serves a multi-file model only through its first part. That one goes away first and
 * comes last, so two versions are never mixed, wherever this is interrupted. */
static int publish(struct download *parts, int count, struct fault *fault)
{
    int fd = parts->folder_fd;
    bool others_change = false;
    for (int i = 1; i < count; i++)
        others_change |= !parts[i].in_place;
    int result = 0;
    if (others_change && parts->in_place)
        result = renameat(fd, parts->name, fd, parts->hidden_name);
    else if (others_change && unlinkat(fd, parts->name, 0) < 0 && errno != ENOENT)
        result = -1;
    parts->in_place &= !others_change;
    for (int i = count - 1; i >= 0 && result == 0; i--)
        if (!parts[i].in_place)
            result = renameat(fd, parts[i].hidden_name, fd, parts[i].name);
    if (result < 0)
        return fault_set(fault, FAULT_SYSTEM, "cannot put '%s' in place: %s", parts->name,
                         strerror(errno));
    return 0;
}

static int fetch_parts(struct hub *hub, const struct remote_file *first, int folder_fd,
                       const char *root, struct fault *fault)
{
    int count = first->part_count;
    struct download *parts = calloc((size_t)count, sizeof *parts);
    if (!parts)
        return fault_no_memory(fault);
    int result = 0;
    for (int i = 0; i < count && result == 0; i++)
        result = download_survey(&parts[i], first + i, folder_fd, fault);
    if (result == 0)
        result = check_space(parts, count, root, fault);
    for (int i = 0; i < count && result == 0; i++)
        if (!parts[i].in_place)
            result = download_download(&parts[i], hub, fault);
    if (result == 0)
        result = publish(parts, count, fault);
    free(parts);
    return result;
}

static int fetch_file(struct hub *hub, const struct remote_file *first, const char *root,
                      struct fault *fault)
{
    const char *name = basename(first->path);
    int folder_bytes = (int)(name - first->path);
    char below[2 * PATH_MAX];
    (void)snprintf(below, sizeof below, "%s/%.*s", hub->repository, folder_bytes, first->path);
    int folder_fd = folder_lock(root, below, fault);
    if (folder_fd < 0)
        return -1;
    int result = fetch_parts(hub, first, folder_fd, root, fault);
    close(folder_fd);
    if (result < 0)
        return -1;
    ctl_say("'%.*s' is complete, and its SHA-256 matches", first->stem_bytes - folder_bytes, name);
    return 0;
}

static int fetch_chosen(struct hub *hub, const struct file_choice *choice, bool alone,
                        const char *root, struct fault *fault)
{
    if (fetch_file(hub, choice->chosen, root, fault) < 0)
        return -1;
    static const enum remote_kind kinds[] = {REMOTE_PROJECTOR, REMOTE_HEAD};
    for (size_t i = 0; !alone && i < COUNT_OF(kinds); i++) {
        const struct remote_file *companion = choice_companion(choice, kinds[i]);
        if (companion && fetch_file(hub, companion, root, fault) < 0)
            return -1;
    }
    struct screen screen = screen_open(stdout);
    screen_put(&screen, STYLE_PLAIN, "%s/%s/%s", root, hub->repository, choice->chosen->path);
    screen_end_line(&screen);
    return 0;
}

static int fetch(char *source, bool alone, const char *root, struct fault *fault)
{
    const char *quant = NULL;
    const char *repository = source_split(source, &quant);
    struct hub hub;
    struct file_choice choice = {0};
    cJSON *listing = hub_open(&hub, repository, fault) < 0 ? NULL : hub_list(&hub, fault);
    int result = listing ? choice_make(&choice, listing, quant, fault) : -1;
    if (result == 0)
        result = fetch_chosen(&hub, &choice, alone, root, fault);
    free(choice.files);
    cJSON_Delete(listing);
    hub_close(&hub);
    return result;
}

static int report(const struct fault *fault)
{
    ctl_say("%s", fault->message);
    switch (fault->kind) {
    case FAULT_INVALID:
        return CTL_EXIT_USAGE;
    case FAULT_NO_ROOM:
        return CTL_EXIT_NO_ROOM;
    case FAULT_NOT_FOUND:
    case FAULT_TIMEOUT:
        return CTL_EXIT_UNAVAILABLE;
    default:
        return EXIT_FAILURE;
    }
}

static int pull(struct http_client_settings *settings, int argc, char **argv)
{
    const char *folder = NULL;
    const char *file = NULL;
    bool alone = false;
    for (int option;
         (option = command_next_option_anywhere(settings, argc, argv, options)) != OPTION_END;) {
        if (option == OPTION_DIR)
            folder = optarg;
        else if (option == OPTION_CONFIG)
            file = optarg;
        else if (option == OPTION_MODEL_ONLY)
            alone = true;
        else
            return option == OPTION_HELP ? command_print_help(help) : CTL_EXIT_USAGE;
    }
    if (optind + 1 != argc || (folder && !folder[0])) {
        ctl_say("pull needs one model, and --dir a folder, as in: "
                "roomctl pull Qwen/Qwen3-8B-GGUF:Q4_K_M --dir ~/models");
        return CTL_EXIT_USAGE;
    }
    struct fault fault;
    struct buf configured = {0};
    int result = folder ? 0 : folder_of_settings(file, &configured, &fault);
    if (result == 0)
        result = fetch(argv[optind], alone, folder ? folder : buf_text(&configured), &fault);
    buf_free(&configured);
    return result < 0 ? report(&fault) : EXIT_SUCCESS;
}

const struct command pull_command = {"pull", "fetch a model from Hugging Face", pull};
