/* check_schema: reads lines of {"schema": ..., "texts": [...]}, and answers each with a list that
 * holds, for each text, the final check's complaint or null. */
#include <stdlib.h>

#include "server/chat/schema/check.h"

static void respond(const cJSON *request)
{
    cJSON *complaints = cJSON_CreateArray();
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, json_get(request, "texts")) {
        struct buf text = {0};
        struct fault fault = {0};
        buf_puts(&text, item->valuestring);
        bool valid = schema_check(json_get(request, "schema"), &text, "", &fault) == 0;
        json_add_text(complaints, NULL, valid ? NULL : fault.message);
        buf_free(&text);
    }
    struct buf line = {0};
    json_print(complaints, &line);
    puts(buf_text(&line));
    fflush(stdout);
    buf_free(&line);
}

int main(void)
{
    json_init();
    char *line = NULL;
    size_t capacity_bytes = 0;
    for (ssize_t size_bytes; (size_bytes = getline(&line, &capacity_bytes, stdin)) > 0;) {
        struct fault fault = {0};
        cJSON *request = json_parse(line, (size_t)size_bytes, &fault);
        respond(request);
        cJSON_Delete(request);
    }
    free(line);
    return 0;
}
