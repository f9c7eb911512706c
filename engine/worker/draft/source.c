#include "engine/worker/draft/source.h"

#include "engine/worker/draft/head.h"
#include "engine/worker/draft/model.h"
#include "engine/worker/draft/ngram.h"

const struct draft_source_ops *const draft_sources[DRAFT_SOURCES_MAX] = {
    &draft_ngram_ops,
    &draft_head_ops,
    &draft_model_ops,
};
