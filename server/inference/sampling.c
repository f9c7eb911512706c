/* The request's fields that steer generation. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/inference/request.h"

enum {
    BIASES_MAX = 1 << 18 /* the largest vocabularies */
};

static bool is_blank(const cJSON *item)
{
    return cJSON_IsFalse(item) || (cJSON_IsString(item) && !item->valuestring[0]) ||
           (cJSON_IsArray(item) && !item->child);
}

void inference_refuse_option(const struct fields *fields, const char *name, double neutral)
{
    const cJSON *item = field_item(fields, name);
    if (!item || is_blank(item) || (cJSON_IsNumber(item) && item->valuedouble == neutral))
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

/* A member "token": bias, or llama-server's pair [token, bias], where false bans the token. */
static bool read_bias(const cJSON *entry, struct engine_bias *out)
{
    int64_t token = -1;
    const cJSON *bias = entry;
    if (entry->string) {
        char *end = NULL;
        token = strtoll(entry->string, &end, 10);
        if (end == entry->string || *end)
            return false;
    } else if (cJSON_IsArray(entry) && cJSON_GetArraySize(entry) == 2 &&
               json_to_int(entry->child, &token)) {
        bias = entry->child->next;
    }
    double value = cJSON_IsFalse(bias) ? -100 : cJSON_GetNumberValue(bias);
    if (token < 0 || token > INT32_MAX || !(fabs(value) <= 100))
        return false;
    *out = (struct engine_bias){(int32_t)token, (float)value};
    return true;
}

static void read_biases(struct inference *request, const struct fields *fields)
{
    const cJSON *entries = field_item(fields, "logit_bias");
    if (!entries)
        return;
    size_t count = (size_t)cJSON_GetArraySize(entries);
    bool valid = (cJSON_IsObject(entries) || cJSON_IsArray(entries)) && count <= BIASES_MAX;
    struct engine_bias *biases =
        valid ? inference_alloc(request, fields, count, sizeof *biases) : NULL;
    request->job.biases = biases;
    for (const cJSON *entry = entries->child; biases && valid && entry; entry = entry->next)
        valid = read_bias(entry, &biases[request->job.bias_count++]);
    if (!valid)
        fields_refuse(fields, "logit_bias",
                      "must map up to %d token ids to numbers from -100 to 100", BIASES_MAX);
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
    if (parameter->takes_blank && is_blank(field_item(fields, parameter->name)))
        return NAN;
    double value = read_number(fields, parameter->name, parameter);
    for (size_t i = 0; i < COUNT_OF(parameter->synonyms); i++)
        if (isnan(value) && parameter->synonyms[i])
            value = read_number(fields, parameter->synonyms[i], parameter);
    return value;
}

void inference_read_sampling(struct inference *request, const struct fields *fields)
{
    for (size_t i = 0; i < sampling_parameter_count; i++)
        *sampling_field(&request->job.sampling, &sampling_parameters[i]) =
            read_parameter(fields, &sampling_parameters[i]);
    request->job.ignore_eos = field_bool(fields, "ignore_eos", false);
    read_seed(&request->job, fields);
    read_biases(request, fields);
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
