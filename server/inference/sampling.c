/* The request's fields that steer generation. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/inference/own_grammar.h"
#include "server/inference/request.h"

enum {
    BIASES_MAX = 1 << 18 /* the largest vocabularies */
};

void inference_refuse_option(const struct fields *fields, const char *name, double neutral)
{
    const cJSON *item = field_item(fields, name);
    if (field_is_blank(fields, name) || (cJSON_IsNumber(item) && item->valuedouble == neutral))
        return;
    fields_refuse(fields, name, "is not supported, and ignoring it would change the answer");
}

static void read_seed(struct engine_job *job, const struct fields *fields)
{
    const cJSON *item = field_item(fields, "seed");
    if (!item)
        return;
    /* Past 2^53 the parser has rounded it, but always the same way. */
    double seed = cJSON_GetNumberValue(item);
    if (!(seed >= -0x1p63 && seed <= 0x1p64) || seed != trunc(seed)) {
        fields_refuse(fields, "seed", "must be an integer that fits in 64 bits");
        return;
    }
    job->has_seed = seed != -1;
    if (seed < 0)
        job->seed = (uint64_t)(int64_t)seed;
    else
        job->seed = seed < 0x1p64 ? (uint64_t)seed : UINT64_MAX;
}

struct bias_lists {
    struct engine_bias *by_token;
    struct engine_text_bias *by_text;
};

/* A member "token": bias, or llama-server's pair [token, bias], where false bans the token. A text
 * in the token's place stands for each of its tokens. */
static bool read_bias(const cJSON *entry, struct bias_lists lists, struct engine_job *job)
{
    int64_t token = -1;
    const char *text = NULL;
    const cJSON *bias = entry;
    if (entry->string) {
        char *end = NULL;
        token = strtoll(entry->string, &end, 10);
        text = end == entry->string || *end ? entry->string : NULL;
    } else if (cJSON_IsArray(entry) && cJSON_GetArraySize(entry) == 2) {
        text = cJSON_GetStringValue(entry->child);
        if (!text && !json_to_int(entry->child, &token))
            return false;
        bias = entry->child->next;
    }
    double value = cJSON_IsFalse(bias) ? -100 : cJSON_GetNumberValue(bias);
    if (!(fabs(value) <= 100))
        return false;
    if (!text) {
        lists.by_token[job->bias_count++] = (struct engine_bias){(int32_t)token, (float)value};
        return token >= 0 && token <= INT32_MAX;
    }
    if (!*text || strlen(text) > ENGINE_TEXT_BIAS_MAX_BYTES ||
        job->text_bias_count == ENGINE_TEXT_BIASES_MAX)
        return false;
    lists.by_text[job->text_bias_count++] = (struct engine_text_bias){text, (float)value};
    return true;
}

static void read_biases(struct inference *request, const struct fields *fields)
{
    const cJSON *entries = field_item(fields, "logit_bias");
    if (!entries)
        return;
    size_t count = (size_t)cJSON_GetArraySize(entries);
    bool valid = (cJSON_IsObject(entries) || cJSON_IsArray(entries)) && count <= BIASES_MAX;
    struct bias_lists lists = {0};
    if (valid) {
        lists.by_token = inference_alloc(request, fields, count, sizeof *lists.by_token);
        lists.by_text = inference_alloc(request, fields, MIN(count, (size_t)ENGINE_TEXT_BIASES_MAX),
                                        sizeof *lists.by_text);
    }
    request->job.biases = lists.by_token;
    request->job.text_biases = lists.by_text;
    for (const cJSON *entry = entries->child; lists.by_token && lists.by_text && valid && entry;
         entry = entry->next)
        valid = read_bias(entry, lists, &request->job);
    if (!valid)
        fields_refuse(fields, "logit_bias",
                      "must map up to %d token ids, or %d texts of at most %d bytes, to numbers "
                      "from -100 to 100",
                      BIASES_MAX, ENGINE_TEXT_BIASES_MAX, ENGINE_TEXT_BIAS_MAX_BYTES);
}

/* NAN if it is absent. */
static double read_number(const struct fields *fields, const char *name,
                          const struct sampling_parameter *parameter)
{
    if (parameter->kind == SAMPLING_REAL)
        return field_number(fields, name, parameter->least, parameter->most);
    int64_t count =
        field_int(fields, name, (int64_t)parameter->least, (int64_t)parameter->most, INT64_MIN);
    return count == INT64_MIN ? NAN : (double)count;
}

static double read_parameter(const struct fields *fields,
                             const struct sampling_parameter *parameter)
{
    if (parameter->takes_blank && field_is_blank(fields, parameter->name))
        return NAN;
    double value = read_number(fields, parameter->name, parameter);
    for (size_t i = 0; i < COUNT_OF(parameter->synonyms); i++)
        if (isnan(value) && parameter->synonyms[i])
            value = read_number(fields, parameter->synonyms[i], parameter);
    return value;
}

static bool belongs_to(const struct sampling_parameter *parameter, const cJSON *sampler)
{
    for (size_t i = 0; i < COUNT_OF(parameter->sampler) && cJSON_IsString(sampler); i++)
        if (parameter->sampler[i] && strcmp(parameter->sampler[i], sampler->valuestring) == 0)
            return true;
    return false;
}

/* Whether it names only samplers that roomd has, in the order in which they run. */
static bool can_follow(const cJSON *samplers)
{
    size_t row = 0;
    for (const cJSON *sampler = samplers->child; sampler; sampler = sampler->next) {
        /* These do nothing without fields of their own, which are refused or named as ignored. */
        const char *name = cJSON_IsString(sampler) ? sampler->valuestring : "";
        if (strcmp(name, "tfs_z") == 0 || strcmp(name, "adaptive_p") == 0)
            continue;
        while (row < sampling_parameter_count && !belongs_to(&sampling_parameters[row], sampler))
            row++;
        if (row++ == sampling_parameter_count)
            return false;
    }
    return true;
}

/* llama-server's list of the samplers to run. Those that it leaves out are off. */
static void read_samplers(struct sampling *sampling, const struct fields *fields)
{
    const cJSON *samplers = json_get(fields->object, "samplers");
    if (!cJSON_IsArray(samplers) || !samplers->child)
        return;
    for (size_t i = 0; i < sampling_parameter_count; i++) {
        const struct sampling_parameter *parameter = &sampling_parameters[i];
        const cJSON *sampler = parameter->sampler[0] ? samplers->child : NULL;
        while (sampler && !belongs_to(parameter, sampler))
            sampler = sampler->next;
        if (parameter->sampler[0] && !sampler)
            *sampling_field(sampling, parameter) = parameter->off;
    }
    if (can_follow(samplers))
        field_item(fields, "samplers");
}

/* SillyTavern sends its text box as it is: an array in JSON, or texts between commas. */
static cJSON *split_breakers(const char *text)
{
    struct fault flaw;
    cJSON *list = *text == '[' ? json_parse(text, strlen(text), &flaw) : NULL;
    if (list)
        return list;
    list = cJSON_CreateArray();
    for (size_t count = 0; *text && count <= ENGINE_BREAKERS_MAX; count++) {
        char breaker[ENGINE_BREAKER_MAX_BYTES + 2];
        size_t size_bytes = strcspn(text, ",");
        (void)snprintf(breaker, sizeof breaker, "%.*s", (int)MIN(size_bytes, sizeof breaker), text);
        json_attach(list, NULL, cJSON_CreateString(breaker));
        text += size_bytes + (text[size_bytes] == ',');
    }
    return list;
}

static void read_breakers(struct inference *request, const struct fields *fields)
{
    static const char NAME[] = "dry_sequence_breakers";
    const cJSON *given = field_item(fields, NAME);
    if (field_is_blank(fields, NAME) && !cJSON_IsArray(given))
        return;
    /* A parse would forget that an allocation has failed. */
    if (json_take_failure())
        fields_no_memory(fields);
    cJSON *split = cJSON_IsString(given) ? split_breakers(given->valuestring) : NULL;
    given = split ? split : given;
    size_t count = (size_t)cJSON_GetArraySize(given);
    bool valid = cJSON_IsArray(given) && count <= ENGINE_BREAKERS_MAX;
    const char **breakers =
        valid ? inference_alloc(request, fields, count, sizeof *breakers) : NULL;
    request->job.has_breakers = true;
    request->job.breakers = breakers;
    for (const cJSON *item = given->child; breakers && valid && item; item = item->next) {
        valid = cJSON_IsString(item) && strlen(item->valuestring) <= ENGINE_BREAKER_MAX_BYTES;
        const char *copy = valid ? arena_text(&request->arena, item->valuestring) : "";
        breakers[request->job.breaker_count++] = copy;
        if (!copy)
            fields_no_memory(fields);
    }
    cJSON_Delete(split);
    if (!valid)
        fields_refuse(fields, NAME, "must hold up to %d strings, of %d bytes at most",
                      ENGINE_BREAKERS_MAX, ENGINE_BREAKER_MAX_BYTES);
}

/* Chat UIs send every knob that they have. One that is at rest is not worth naming as ignored. */
static void pass_idle_options(const struct fields *fields)
{
    /* `mirostat` itself is refused unless it is off. */
    field_item(fields, "mirostat_tau");
    field_item(fields, "mirostat_eta");
    static const char *const OFF_AT_ZERO[] = {"min_keep", "n_keep", "timings_per_token"};
    for (size_t i = 0; i < COUNT_OF(OFF_AT_ZERO); i++) {
        const cJSON *item = json_get(fields->object, OFF_AT_ZERO[i]);
        if (cJSON_IsFalse(item) || cJSON_GetNumberValue(item) == 0)
            field_item(fields, OFF_AT_ZERO[i]);
    }
}

void inference_read_sampling(struct inference *request, const struct fields *fields)
{
    for (size_t i = 0; i < sampling_parameter_count; i++)
        *sampling_field(&request->job.sampling, &sampling_parameters[i]) =
            read_parameter(fields, &sampling_parameters[i]);
    read_samplers(&request->job.sampling, fields);
    read_breakers(request, fields);
    own_grammar_read(request, fields);
    request->job.ignore_eos = field_bool(fields, "ignore_eos", false);
    read_seed(&request->job, fields);
    request->names_seed = field_item(fields, "seed") != NULL;
    read_biases(request, fields);
    pass_idle_options(fields);
    /* The routes that have it read it before they come here. */
    if (request->job.top_logprobs < 0)
        inference_refuse_option(fields, "n_probs", 0);
#define UNSUPPORTED(name, neutral) inference_refuse_option(fields, #name, neutral);
#include "base/sampling.def"
}

void inference_read_max_tokens(struct inference *request, const struct fields *fields,
                               const char *name)
{
    int64_t count = field_int(fields, name, -1, INT64_C(1) << 53, request->job.max_tokens);
    request->job.max_tokens = (int32_t)MIN(count, INT32_MAX);
    request->has_max_tokens |= field_item(fields, name) != NULL;
}

void inference_read_stops(struct inference *request, const struct fields *fields, const char *name)
{
    const cJSON *given = field_item(fields, name);
    const char **stops =
        given ? inference_alloc(request, fields, ENGINE_STOPS_MAX, sizeof *stops) : NULL;
    if (!stops)
        return;
    request->job.stops = stops;
    bool many = cJSON_IsArray(given);
    for (const cJSON *item = many ? given->child : given; item; item = many ? item->next : NULL) {
        if (!cJSON_IsString(item) || strlen(item->valuestring) > ENGINE_STOP_MAX_BYTES ||
            request->job.stop_count == ENGINE_STOPS_MAX) {
            fields_refuse(fields, name, "must be a string or up to %d strings, of %d bytes at most",
                          ENGINE_STOPS_MAX, ENGINE_STOP_MAX_BYTES);
            return;
        }
        if (item->valuestring[0])
            stops[request->job.stop_count++] = item->valuestring;
    }
}
