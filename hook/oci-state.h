/* The state that a container runtime gives a hook on its standard input. */
#include <stdio.h>

#include "json.h"

static const char *read_all(FILE *file)
{
    char *text = NULL;
    size_t size;
    return file && getdelim(&text, &size, '\0', file) > 0 ? text : "";
}

/* Returns the container's process id, or 0 if the state has none. */
static long container_pid(const char *state)
{
    return json_number(state, "pid", 0);
}

/*
 * Returns the state's JSON text. For a container with devices and a user namespace, crun before
 * 1.27 gives "/" as the bundle. The real one is then still the container's working directory.
 */
static const char *read_state(void)
{
    const char *state = read_all(stdin), *bundle = json_member(state, "bundle");
    char *mended;
    if (strcmp(json_text(state, "bundle"), "/") ||
        asprintf(&mended, "%.*s\"/proc/%ld/cwd\"%s", (int)(bundle - state), state,
                 container_pid(state), json_end(bundle)) < 0)
        return state;
    return mended;
}
