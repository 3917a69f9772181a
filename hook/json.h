/*
 * Finds values in JSON text, in place. A value is a pointer to its first character, and one that
 * is missing is NULL, which every function accepts. Tenants write some of the strings in the text,
 * so a string is always skipped whole.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline const char *json_skip_space(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

/* Returns the comma, colon or closing bracket that follows a value or key, or the text's end. */
static inline const char *json_end(const char *at)
{
    for (long depth = 0, in_string = 0; *at; at++) {
        if (*at == '"')
            in_string = !in_string;
        else if (in_string)
            at += *at == '\\' && at[1];
        else if (!depth && strchr(",:]}", *at))
            break;
        else
            depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
    }
    return at;
}

/* The first item of an array, and the one after an item. */
static inline const char *json_first(const char *array)
{
    return array && *array == '[' ? json_skip_space(array + 1) : NULL;
}

static inline const char *json_next(const char *item)
{
    const char *end = json_end(item);
    return *end == ',' ? json_skip_space(end + 1) : NULL;
}

static inline const char *json_member(const char *object, const char *name)
{
    size_t length = strlen(name);
    if (!object || *(object = json_skip_space(object)) != '{')
        return NULL;
    for (const char *key = json_skip_space(object + 1); key && *key == '"';) {
        const char *colon = json_end(key);
        if (*colon != ':')
            break;
        if (!strncmp(key + 1, name, length) && key[length + 1] == '"')
            return json_skip_space(colon + 1);
        key = json_next(colon + 1);
    }
    return NULL;
}

static inline long long json_number(const char *object, const char *name, long long otherwise)
{
    const char *value = json_member(object, name);
    return value && *value >= '0' && *value <= '9' ? strtoll(value, NULL, 10) : otherwise;
}

/* Returns a copy of a string, or "". It knows the escapes that a runtime writes in a path. */
static inline const char *json_text(const char *object, const char *name)
{
    const char *at = json_member(object, name);
    char *text = at && *at == '"' ? calloc(json_end(at) - at, 1) : NULL;
    if (!text)
        return "";
    for (char *end = text; *++at && *at != '"'; end++) {
        unsigned char code;
        int length = 0;
        if (*at == '\\' && sscanf(at, "\\u00%2hhx%n", &code, &length) == 1)
            *end = code, at += length - 1;
        else
            *end = *at == '\\' && at[1] ? *++at : *at;
    }
    return text;
}
