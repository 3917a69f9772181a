/*
 * The createRuntime hook of a container that has a VFIO device. VFIO pins all of a guest's memory,
 * which counts against RLIMIT_MEMLOCK, and a container without privileges can't raise that limit.
 *
 *     memlock-hook [iommufd] < the container's OCI state
 *
 * It raises the limit to the container's memory limit, which the runtime has put into its cgroup
 * by now, plus its hugepages, which that leaves out. It never lowers anything.
 *
 * iommufd compares the limit with what all processes of a uid have pinned, in any pod. So with that
 * argument the hook lifts the limit, if the container has a memory limit to bound it instead.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "oci-state.h"

#define CGROUPS "/sys/fs/cgroup"
#define NO_LIMIT (1ULL << 62) /* cgroups v1 shows the lack of a limit as a number near 2^63 */

static _Noreturn void fail(const char *what, const char *why)
{
    fprintf(stderr, "dra.hypervisor can't raise the locked-memory limit: %s: %s\n", what, why);
    exit(1);
}

/*
 * Finds the process's cgroup for a controller, and returns 1 or 2 for its version.
 * A line is "ID:CONTROLLERS:PATH". A node with both versions uses v1 for the controllers listed.
 */
static int find_cgroup(long pid, const char *controller, char *directory, size_t size)
{
    char path[64], on_v1[64], line[PATH_MAX];
    int version = 2;
    snprintf(path, sizeof path, "/proc/%ld/cgroup", pid);
    snprintf(on_v1, sizeof on_v1, ":%s:", controller);
    FILE *cgroups = fopen(path, "r");
    if (!cgroups)
        fail(path, strerror(errno));
    snprintf(directory, size, CGROUPS);
    while (version == 2 && fgets(line, sizeof line, cgroups)) {
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        if (controllers && !strncmp(controllers, on_v1, strlen(on_v1))) {
            snprintf(directory, size, CGROUPS "/%s%s", controller, controllers + strlen(on_v1));
            version = 1;
        } else if (!strncmp(line, "0::", 3)) {
            snprintf(directory, size, CGROUPS "%s", line + 3);
        }
    }
    fclose(cgroups);
    return version;
}

/* Adds the limits in a cgroup's files of this pattern to the sum, and returns how many are set. */
static int add_limits(const char *directory, int version, const char *pattern, rlim_t *sum)
{
    int count = 0;
    char files[64];
    glob_t found = {0};
    snprintf(files, sizeof files, "%s.%s", pattern, version == 1 ? "limit_in_bytes" : "max");
    /* systemd's names can have backslashes, so the directory stays out of the pattern. */
    if (chdir(directory) || glob(files, 0, NULL, &found))
        return 0;
    for (size_t index = 0; index < found.gl_pathc; index++) {
        unsigned long long limit;
        FILE *file = fopen(found.gl_pathv[index], "r");
        if (!file)
            fail(found.gl_pathv[index], strerror(errno));
        if (fscanf(file, "%llu", &limit) == 1 && limit < NO_LIMIT) {
            *sum += limit;
            count++;
        }
        fclose(file);
    }
    globfree(&found);
    return count;
}

static rlim_t memory_limit(long pid)
{
    char directory[PATH_MAX + 64];
    rlim_t bytes = 0;
    int version = find_cgroup(pid, "memory", directory, sizeof directory);
    add_limits(directory, version, "memory", &bytes);
    return bytes;
}

/*
 * By default containerd sets no such limits on a container, so the nearest cgroup above it counts.
 * That is the pod's, in which the kubelet sets one for each page size, if only to 0.
 */
static rlim_t hugepage_limit(long pid)
{
    char directory[PATH_MAX + 64];
    rlim_t bytes = 0;
    int version = find_cgroup(pid, "hugetlb", directory, sizeof directory);
    while (strcmp(directory, CGROUPS) && !add_limits(directory, version, "hugetlb.*B", &bytes))
        *strrchr(directory, '/') = '\0';
    return bytes;
}

int main(int count, char **arguments)
{
    long pid = container_pid(read_state());
    if (!pid)
        fail("the container runtime's state", "it has no process id");
    rlim_t memory = memory_limit(pid), wanted = memory + hugepage_limit(pid);
    if (memory && count > 1 && !strcmp(arguments[1], "iommufd"))
        wanted = RLIM_INFINITY;
    struct rlimit limit;
    if (prlimit(pid, RLIMIT_MEMLOCK, NULL, &limit))
        fail("prlimit", strerror(errno));
    if (limit.rlim_cur >= wanted)
        return 0;
    limit.rlim_cur = wanted;
    if (limit.rlim_max < wanted)
        limit.rlim_max = wanted;
    if (prlimit(pid, RLIMIT_MEMLOCK, &limit, NULL))
        fail("prlimit", strerror(errno));
    return 0;
}
