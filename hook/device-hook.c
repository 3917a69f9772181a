/*
 * The createRuntime hook of a container that has device nodes of ours. It gives each the owner and
 * mode that the CDI spec asks for, where the runtime has not:
 *
 *  - In a user namespace, runc binds the host's own node into the container. The hook covers that
 *    with a new node, on a file system that only this container has.
 *  - Old CRI-O applies CDI before it sets the user, so root gets a node that names no owner.
 *
 *     device-hook PATH... < the container's OCI state
 *
 * The paths are the container's, and those that it was not given are ignored. The hook never fails,
 * because the container may work without it.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "oci-state.h"

#ifndef OPEN_TREE_CLONE /* musl lacks these */
#define OPEN_TREE_CLONE 1
#define MOVE_MOUNT_F_EMPTY_PATH 0x04
#define MOVE_MOUNT_T_EMPTY_PATH 0x40
#endif

struct container {
    const char *config;
    int process; /* its directory in /proc */
    int root, dev;
    int has_own_users;
    unsigned uid, gid; /* of its first process */
};

struct node {
    const char *path;
    mode_t mode; /* with the type */
    dev_t numbers;
    uid_t uid; /* as the host knows them */
    gid_t gid;
};

/* The tenant chose the container's links and mounts, so every lookup in it stays below `root`. */
static int open_below(int root, const char *path, int resolve)
{
    resolve |= RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS;
    struct open_how how = {.flags = O_PATH, .resolve = resolve};
    return syscall(SYS_openat2, root, path, &how, sizeof how);
}

static int is_same_file(int directory, const char *path, const char *other_path)
{
    struct stat one, other;
    return !fstatat(directory, path, &one, AT_EMPTY_PATH) && !stat(other_path, &other) &&
           one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/* The container has its mounts by now, but has not yet moved into its root. */
static int find_container(struct container *container, const char *state)
{
    char path[PATH_MAX];
    if (!realpath(json_text(state, "bundle"), path) || chdir(path))
        return -1;
    container->config = read_all(fopen("config.json", "r"));
    const char *user = json_member(json_member(container->config, "process"), "user");
    container->uid = json_number(user, "uid", 0);
    container->gid = json_number(user, "gid", 0);
    snprintf(path, sizeof path, "/proc/%ld", container_pid(state));
    if ((container->process = open(path, O_PATH)) < 0 ||
        !realpath(json_text(json_member(container->config, "root"), "path"), path))
        return -1;
    container->has_own_users = !is_same_file(container->process, "ns/user", "/proc/self/ns/user");
    int its_view = openat(container->process, "root", O_PATH);
    if ((container->root = open_below(its_view, path, 0)) < 0)
        return -1;
    container->dev = open_below(container->root, "dev", RESOLVE_NO_SYMLINKS);
    return container->dev < 0 ? -1 : 0;
}

/* A pod can have a volume at /dev, and the nodes in that may be the host's own. */
static int is_a_volume(const struct container *container, int directory)
{
    const char *mounts = json_member(container->config, "mounts");
    for (const char *mount = json_first(mounts); mount; mount = json_next(mount)) {
        const char *source = json_text(mount, "source");
        if (*source == '/' && is_same_file(directory, "", source))
            return 1;
    }
    return 0;
}

/* Returns -1, which chown takes for "no change", if the container has no such id. */
static unsigned on_host(const struct container *container, const char *map_name, unsigned id)
{
    unsigned inside, outside, count, found = -1;
    if (!container->has_own_users)
        return id;
    FILE *map = fdopen(openat(container->process, map_name, O_RDONLY), "r");
    while (map && fscanf(map, "%u %u %u", &inside, &outside, &count) == 3)
        if (id >= inside && id - inside < count)
            found = id - inside + outside;
    if (map)
        fclose(map);
    return found;
}

static struct node wanted_node(const struct container *container, const char *device)
{
    const char *type = json_text(device, "type");
    return (struct node){
        .path = json_text(device, "path"),
        .mode = (*type == 'b' ? S_IFBLK : S_IFCHR) | (json_number(device, "fileMode", 0666) & 0777),
        .numbers = makedev(json_number(device, "major", 0), json_number(device, "minor", 0)),
        .uid = on_host(container, "uid_map", json_number(device, "uid", container->uid)),
        .gid = on_host(container, "gid_map", json_number(device, "gid", container->gid)),
    };
}

/*
 * Returns a new node as a mount that is not yet attached. It is made in a mount namespace that ends
 * with the hook, so it has no path on the host, and needs no directory there that allows devices.
 */
static int new_node(const struct container *container, const struct node *node)
{
    char options[1024] = "";
    const char *label = json_text(json_member(container->config, "linux"), "mountLabel");
    if (*label)
        snprintf(options, sizeof options, "context=\"%s\"", label);
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        mount("tmpfs", "/dev", "tmpfs", MS_NOSUID | MS_NOEXEC, options) ||
        mknod("/dev/node", node->mode, node->numbers) || chown("/dev/node", node->uid, node->gid))
        return -1;
    return syscall(SYS_open_tree, AT_FDCWD, "/dev/node", OPEN_TREE_CLONE);
}

/* No mount spreads to the host from a mount namespace that belongs to another user namespace. */
static int cover(const struct container *container, int file, const struct node *node)
{
    int own_mounts = open("/proc/self/ns/mnt", O_RDONLY);
    int its_mounts = openat(container->process, "ns/mnt", O_RDONLY);
    int mount = own_mounts < 0 ? -1 : new_node(container, node);
    int flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH;
    int failed = mount < 0 || setns(its_mounts, CLONE_NEWNS) ||
                 syscall(SYS_move_mount, mount, "", file, "", flags);
    if (setns(own_mounts, CLONE_NEWNS))
        exit(0);
    close(own_mounts), close(its_mounts), close(mount);
    return failed;
}

/* It enters no mount but /dev and runc's for the node, since any other is one of the pod's volumes. */
static int correct(const struct container *container, const struct node *node)
{
    int in_dev = !strncmp(node->path, "/dev/", 5), top = in_dev ? container->dev : container->root;
    const char *path = node->path + (in_dev ? 4 : 0);
    int directory = open_below(top, dirname(strdupa(path)), RESOLVE_NO_XDEV);
    int resolve = RESOLVE_NO_SYMLINKS | (container->has_own_users ? 0 : RESOLVE_NO_XDEV);
    int file = directory < 0 ? -1 : open_below(directory, strrchr(path, '/') + 1, resolve);
    struct stat found;
    int failed = file < 0 || fstat(file, &found);
    if (!failed && (S_ISCHR(found.st_mode) || S_ISBLK(found.st_mode))) {
        int is_the_device = found.st_mode == node->mode && found.st_rdev == node->numbers;
        int is_right = is_the_device && found.st_uid == node->uid && found.st_gid == node->gid;
        if (!is_right && !is_a_volume(container, container->root) && !is_a_volume(container, top))
            failed = container->has_own_users
                         ? cover(container, file, node)
                         : is_the_device && fchownat(file, "", node->uid, node->gid, AT_EMPTY_PATH);
    }
    close(directory), close(file);
    return failed;
}

static int is_among(const char *path, char **paths)
{
    while (*paths && strcmp(*paths, path))
        paths++;
    return *paths && *path == '/';
}

int main(int count, char **arguments)
{
    struct container container;
    umask(0);
    if (count < 2 || find_container(&container, read_state())) {
        perror("dra.hypervisor can't find the container's device nodes");
        return 0;
    }
    const char *devices = json_member(json_member(container.config, "linux"), "devices");
    for (const char *device = json_first(devices); device; device = json_next(device)) {
        if (!is_among(json_text(device, "path"), arguments + 1))
            continue;
        struct node node = wanted_node(&container, device);
        if (correct(&container, &node))
            fprintf(stderr, "dra.hypervisor can't give %s its owner: %m\n", node.path);
    }
    return 0;
}
