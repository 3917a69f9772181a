/* The state that a container runtime gives a hook on its standard input. */
#include <stdio.h>
#include <string.h>

/*
 * Returns the container's process id, or 0 if the state has none. Every other value in the state
 * is a string, so only the real key is followed by a number.
 */
static long container_pid(void)
{
    char *state = NULL;
    size_t size;
    long pid;
    if (getdelim(&state, &size, '\0', stdin) > 0)
        for (char *key = state; (key = strstr(key, "\"pid\"")); key++)
            if (sscanf(key, "\"pid\" : %ld", &pid) == 1 && pid > 0)
                return pid;
    return 0;
}
