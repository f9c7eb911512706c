/* Prints how many views of no size the graph of a model's first token has. */
#include <stdio.h>

#include "engine/worker/llama/batch.h"
#include "engine/worker/llama/load.h"
#include "engine/worker/llama/sizes.h"

static bool count_node(struct ggml_tensor *node, bool ask, void *count)
{
    *(int *)count += ask && node->view_src && ggml_is_empty(node);
    return !ask;
}

static bool carry_on(float share, void *unused)
{
    (void)share;
    (void)unused;
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    struct engine_options options = {.files = {{{.path = argv[1]}}, 1},
                                     .backend = ENGINE_BACKEND_CPU,
                                     .pci = "",
                                     .context = 256,
                                     .parallel = 1,
                                     .threads = 1};
    struct load load;
    struct fault fault;
    if (load_prepare(&load, &options, &fault) < 0)
        return 1;
    struct llama_model *model = load_model(&load, carry_on, &fault);
    if (!model)
        return 1;
    int count = 0;
    sizes_set_context(model, &options, options.context, &load.tuning);
    load.tuning.cb_eval = count_node;
    load.tuning.cb_eval_user_data = &count;
    struct llama_context *context = load_context(&load, model, load.tuning, &fault);
    struct batch batch;
    if (!context || batch_init(&batch, context, 1, &fault) < 0)
        return 1;
    batch_add(&batch, 0, 0, 0, true);
    bool failed = batch_run_or_fail(&batch, &fault);
    printf("%d\n", count);
    batch_free(&batch);
    llama_free(context);
    llama_model_free(model);
    return failed;
}
