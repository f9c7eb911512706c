#include "ctl/import/yaml_tree.h"

#include <string.h>
#include <yaml.h>

#include "base/units.h"

/* Aliases can make a small file into any size of tree, or into a loop. */
enum {
    TREE_DEPTH_MAX = 32,
    TREE_MAX_BYTES = 16 * MIB,
    NODE_BYTES = 128,
    MEMBERS_MAX = 4096,
};

struct yaml_reading {
    yaml_document_t document;
    size_t tree_bytes;
    struct fault *fault;
};

static cJSON *convert(struct yaml_reading *reading, int index, int depth);

static cJSON *refuse(struct yaml_reading *reading, const yaml_node_t *node, const char *problem)
{
    fault_set(reading->fault, FAULT_INVALID, "line %zu: %s", node->start_mark.line + 1, problem);
    return NULL;
}

static cJSON *convert_scalar(const yaml_node_t *node)
{
    const char *text = (const char *)node->data.scalar.value;
    if (node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return cJSON_CreateString(text);
    if (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0)
        return cJSON_CreateNull();
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return cJSON_CreateRaw(strcasecmp(text, "true") == 0 ? "true" : "false");
    cJSON *number = strchr("-0123456789", *text) ? cJSON_ParseWithOpts(text, NULL, true) : NULL;
    bool is_number = number;
    cJSON_Delete(number);
    return is_number ? cJSON_CreateRaw(text) : cJSON_CreateString(text);
}

static cJSON *convert_sequence(struct yaml_reading *reading, const yaml_node_t *node, int depth)
{
    cJSON *array = cJSON_CreateArray();
    for (const yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++) {
        if (!json_attach(array, NULL, convert(reading, *item, depth + 1))) {
            cJSON_Delete(array);
            return NULL;
        }
    }
    return array;
}

/* A mapping's own keys win over those that it merges in. */
static void merge(cJSON *object, const cJSON *from)
{
    for (const cJSON *member = cJSON_IsObject(from) ? from->child : NULL; member;
         member = member->next)
        if (!cJSON_GetObjectItemCaseSensitive(object, member->string))
            json_attach(object, member->string, cJSON_Duplicate(member, true));
}

static bool add_pair(struct yaml_reading *reading, cJSON *object, const yaml_node_pair_t *pair,
                     int depth)
{
    const yaml_node_t *key = yaml_document_get_node(&reading->document, pair->key);
    if (key->type != YAML_SCALAR_NODE)
        return refuse(reading, key, "a key must be plain text");
    const char *name = (const char *)key->data.scalar.value;
    reading->tree_bytes += key->data.scalar.length;
    cJSON *value = convert(reading, pair->value, depth + 1);
    if (value && strcmp(name, "<<") == 0) {
        merge(object, value);
        for (const cJSON *item = cJSON_IsArray(value) ? value->child : NULL; item;
             item = item->next)
            merge(object, item);
        cJSON_Delete(value);
        return true;
    }
    cJSON_DeleteItemFromObjectCaseSensitive(object, name);
    return json_attach(object, name, value);
}

static bool repeats_key(struct yaml_reading *reading, const yaml_node_t *node,
                        const yaml_node_pair_t *pair)
{
    const yaml_node_t *key = yaml_document_get_node(&reading->document, pair->key);
    for (const yaml_node_pair_t *earlier = node->data.mapping.pairs.start;
         earlier < pair && key->type == YAML_SCALAR_NODE; earlier++) {
        const yaml_node_t *other = yaml_document_get_node(&reading->document, earlier->key);
        const char *name = (const char *)key->data.scalar.value;
        if (strcmp(name, "<<") != 0 && strcmp(name, (const char *)other->data.scalar.value) == 0) {
            fault_set(reading->fault, FAULT_INVALID, "line %zu: '%.200s' is already on line %zu",
                      key->start_mark.line + 1, name, other->start_mark.line + 1);
            return true;
        }
    }
    return false;
}

static cJSON *convert_mapping(struct yaml_reading *reading, const yaml_node_t *node, int depth)
{
    if (node->data.mapping.pairs.top - node->data.mapping.pairs.start > MEMBERS_MAX)
        return refuse(reading, node, "a mapping has more than 4,096 keys");
    cJSON *object = cJSON_CreateObject();
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        if (repeats_key(reading, node, pair) || !add_pair(reading, object, pair, depth)) {
            cJSON_Delete(object);
            return NULL;
        }
    }
    return object;
}

static cJSON *convert(struct yaml_reading *reading, int index, int depth)
{
    const yaml_node_t *node = yaml_document_get_node(&reading->document, index);
    reading->tree_bytes += NODE_BYTES;
    if (node->type == YAML_SCALAR_NODE)
        reading->tree_bytes += node->data.scalar.length;
    if (depth > TREE_DEPTH_MAX)
        return refuse(reading, node, "it is nested more than 32 deep");
    if (reading->tree_bytes > TREE_MAX_BYTES)
        return refuse(reading, node, "with its aliases, the file takes more than 16 MiB");
    if (node->type == YAML_SCALAR_NODE)
        return convert_scalar(node);
    return (node->type == YAML_SEQUENCE_NODE ? convert_sequence : convert_mapping)(reading, node,
                                                                                   depth);
}

cJSON *yaml_tree_parse(const char *text, size_t size_bytes, struct fault *fault)
{
    struct yaml_reading reading = {.fault = fault};
    yaml_parser_t parser;
    cJSON *tree = NULL;
    fault_no_memory(fault); /* unless something below knows better */
    if (!yaml_parser_initialize(&parser))
        return NULL;
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, size_bytes);
    if (yaml_parser_load(&parser, &reading.document)) {
        tree = yaml_document_get_root_node(&reading.document) ? convert(&reading, 1, 0)
                                                              : cJSON_CreateNull();
        yaml_document_delete(&reading.document);
    } else if (parser.problem) {
        fault_set(fault, FAULT_INVALID, "line %zu: this is not YAML: %s",
                  parser.problem_mark.line + 1, parser.problem);
    }
    yaml_parser_delete(&parser);
    if (!json_take_failure())
        return tree;
    cJSON_Delete(tree);
    fault_no_memory(fault);
    return NULL;
}
