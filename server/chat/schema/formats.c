#include "server/chat/schema/formats.h"

#include <string.h>

/* RFC 3339. A leap second ends a day in UTC, and every time zone is some quarter hours off. */
#define DATE                                                                                       \
    "(\\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|" \
    "(\\d\\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)"
#define HOUR "([01]\\d|2[0-3])"
#define TIME_END "(\\.\\d+)?([Zz]|[+-]" HOUR ":[0-5]\\d)"
#define CLOCK HOUR ":[0-5]\\d:[0-5]\\d"
#define LEAP_CLOCK HOUR ":(14|29|44|59):60"
#define LEAP_DATE "\\d{4}-(06-30|07-01|12-31|01-01)"

/* With ISO 8601's skipped units, sign and parts of a second, which common libraries write. */
#define SECONDS "\\d+(\\.\\d+)?S"
#define CLOCK_SPAN "T(\\d+H(\\d+M)?(" SECONDS ")?|\\d+M(" SECONDS ")?|" SECONDS ")"
#define DAY_SPAN "(\\d+Y(\\d+M)?(\\d+D)?|\\d+M(\\d+D)?|\\d+D)"

/* RFC 3986, and with WIDE among the characters RFC 3987. */
#define HEX "[0-9A-Fa-f]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 "(" OCTET "\\.){3}" OCTET
#define GROUP HEX "{1,4}"
#define UP_TO(more) "(" GROUP "(:" GROUP "){0," more "})?::"
#define THEN(count) "(" GROUP ":){" count "}"
#define BEFORE_LAST_32_BITS                                                                        \
    THEN("6")                                                                                      \
    "|::" THEN("5") "|" UP_TO("0") THEN("4") "|" UP_TO("1") THEN("3") "|" UP_TO("2")               \
        THEN("2") "|" UP_TO("3") THEN("1") "|" UP_TO("4")
#define IPV6                                                                                       \
    "((" BEFORE_LAST_32_BITS ")(" GROUP ":" GROUP "|" IPV4 ")|" UP_TO("5") GROUP "|" UP_TO("6") ")"
#define LIGHT_IP "[0-9A-Fa-f:.]+"
#define WIDE "\\u00A0-\xF4\x8F\xBF\xBD"
#define ESCAPED "%" HEX HEX
#define URI_CHARACTER(more) "([-\\w.~!$&'()*+,;=" more "]|" ESCAPED ")"
#define IP_LITERAL(ipv6) "\\[(" ipv6 "|[Vv]" HEX "+\\.[-\\w.~!$&'()*+,;=:]+)\\]"
#define AUTHORITY(wide, ipv6)                                                                      \
    "(" URI_CHARACTER(":" wide) "*@)?(" IP_LITERAL(ipv6) "|" URI_CHARACTER(wide) "*)(:\\d*)?"
#define PATH(wide) "(/" URI_CHARACTER(":@/" wide) "*)?"
#define QUERY(wide) URI_CHARACTER(":@/?" wide) "*"
#define URI_END(wide) "(\\?" QUERY(wide) ")?(#" QUERY(wide) ")?$"
#define SCHEME "[A-Za-z][-A-Za-z0-9+.]*:"
#define SEGMENTS(more, wide) URI_CHARACTER(more wide) "+" PATH(wide)
#define ROOTED(wide, ipv6) "//" AUTHORITY(wide, ipv6) PATH(wide) "|/(" SEGMENTS(":@", wide) ")?"
#define URI(wide, ipv6)                                                                            \
    "^" SCHEME "(" ROOTED(wide, ipv6) "|" SEGMENTS(":@", wide) ")?" URI_END(wide)
#define UNROOTED(wide) SCHEME "(" SEGMENTS(":@", wide) ")?|" SEGMENTS("@", wide)
#define REFERENCE(wide, ipv6)                                                                      \
    "^((" SCHEME ")?(" ROOTED(wide, ipv6) ")|" UNROOTED(wide) ")?" URI_END(wide)

/* RFC 5321, and with WIDE RFC 6531. */
#define ATOM(wide) "[-\\w!#$%&'*+/=?^`{|}~" wide "]+"
#define LOCAL_PART(wide)                                                                           \
    "(" ATOM(wide) "(\\." ATOM(wide) ")*|\"([ !#-\\[\\]-~" wide "]|\\\\[ -~])*\")"
#define WORD(wide) "[A-Za-z0-9" wide "]+"
#define DOMAIN(wide) WORD(wide) "((-+|\\.)" WORD(wide) ")*"
#define EMAIL(wide, address) "^" LOCAL_PART(wide) "@(" DOMAIN(wide) "|\\[(" address ")\\])$"
#define IP_TAG "[Ii][Pp][Vv]6:"
#define ADDRESS IPV4 "|" IP_TAG IPV6
#define LIGHT_ADDRESS "(" IP_TAG ")?" LIGHT_IP

/* RFC 1123. With WIDE, a name is no shorter once RFC 5890 has encoded it, so the limits hold. */
#define LABEL(wide) "[A-Za-z0-9" wide "]([-A-Za-z0-9" wide "]{0,61}[A-Za-z0-9" wide "])?"
#define HOST(wide) "^" LABEL(wide) "(\\." LABEL(wide) ")*\\.?$"

/* RFC 4122, 6570 and 6901. */
#define UUID(version, variant)                                                                     \
    "^" HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}$"
#define VARIABLE "(\\w|" ESCAPED ")(\\.?(\\w|" ESCAPED "))*(:[1-9]\\d{0,3}|\\*)?"
#define EXPRESSION "\\{[+#./;?&=,!@|]?" VARIABLE "(," VARIABLE ")*\\}"
#define POINTER "(/([^~]|~[01])*)?"

static const struct string_format FORMATS[] = {
    {"date", "^" DATE "$", NULL, 0},
    {"time", "^(" CLOCK "|" LEAP_CLOCK ")" TIME_END "$", NULL, 0},
    {"date-time", "^(" DATE "[Tt]" CLOCK "|" LEAP_DATE "[Tt]" LEAP_CLOCK ")" TIME_END "$", NULL, 0},
    {"duration", "^-?P(\\d+W|" DAY_SPAN "(" CLOCK_SPAN ")?|" CLOCK_SPAN ")$", NULL, 0},
    {"email", EMAIL("", ADDRESS), EMAIL("", LIGHT_ADDRESS), 0},
    {"idn-email", EMAIL(WIDE, ADDRESS), EMAIL(WIDE, LIGHT_ADDRESS), 0},
    {"hostname", HOST(""), "^" DOMAIN("") "\\.?$", 254},
    {"idn-hostname", HOST(WIDE), "^" DOMAIN(WIDE) "\\.?$", 254},
    {"ipv4", "^" IPV4 "$", NULL, 0},
    {"ipv6", "^" IPV6 "$", NULL, 0},
    {"uuid", UUID(HEX, HEX), NULL, 0},
    {"uuid4", UUID("4", "[89ABab]"), NULL, 0},
    {"uri", URI("", IPV6), URI("", LIGHT_IP), 0},
    {"uri-reference", REFERENCE("", IPV6), REFERENCE("", LIGHT_IP), 0},
    {"iri", URI(WIDE, IPV6), URI(WIDE, LIGHT_IP), 0},
    {"url", URI(WIDE, IPV6), URI(WIDE, LIGHT_IP), 0},
    {"iri-reference", REFERENCE(WIDE, IPV6), REFERENCE(WIDE, LIGHT_IP), 0},
    {"uri-template", "^([!#$&-;=?-\\[\\]_a-z~" WIDE "]|" ESCAPED "|" EXPRESSION ")*$", NULL, 0},
    {"json-pointer", "^" POINTER "$", NULL, 0},
    {"relative-json-pointer", "^(0|[1-9]\\d*)([+-][1-9]\\d*)?(#|" POINTER ")$", NULL, 0},
};

const struct string_format *string_format_of(const cJSON *schema)
{
    const char *name = json_get_string(schema, "format");
    for (size_t i = 0; name && i < COUNT_OF(FORMATS); i++)
        if (strcmp(FORMATS[i].name, name) == 0)
            return &FORMATS[i];
    return NULL;
}
