#include "base/need.h"

#include "base/json.h"

void need_add_to_json(cJSON *object, struct need need)
{
    json_add_int(object, "device_bytes", need.device_bytes);
    json_add_int(object, "host_bytes", need.host_bytes);
}
