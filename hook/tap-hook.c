/*
 * The createRuntime hook of a claim that has a tap. The container runtime runs it as root on the
 * node, before each of the pod's containers starts, and gives up on the container if it fails.
 *
 *     tap-hook SOCKET TAP ALIAS < the container's OCI state
 *
 * If the pod already has a tap of that name and alias, there is nothing to do. Otherwise the hook
 * hands the pod's network namespace to the tap helper, and reports the helper's answer.
 * dra_driver/tap_helper/requests.py has the other side.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/rtnetlink.h>
#include <mntent.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "oci-state.h"

#define HELPER_TIMEOUT 30 /* seconds, which is enough for the helper to restart */

enum { POD_NETWORK, NODE_NETWORK, TUN, GID_MAP, RESOLV_CONF, DESCRIPTORS };

static const char *tap = "";

static _Noreturn void fail(const char *what, const char *why)
{
    fprintf(stderr, "dra.hypervisor can't make tap %s: %s%s%s\n", tap, what, *why ? ": " : "", why);
    exit(1);
}

static int must_open(const char *path, int flags)
{
    int descriptor = open(path, flags);
    if (descriptor < 0)
        fail(path, strerror(errno));
    return descriptor;
}

static int open_proc(long pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%ld/%s", pid, name);
    return must_open(path, O_RDONLY);
}

/* The container has its mounts by now, but still has the node's root directory. */
static int open_resolv_conf(long pid)
{
    char path[PATH_MAX] = "/dev/null";
    FILE *mounts = fdopen(open_proc(pid, "mounts"), "r");
    for (struct mntent *mount; (mount = getmntent(mounts));) {
        size_t length = strlen(mount->mnt_dir), suffix = strlen("resolv.conf");
        if (length > suffix && !strcmp(mount->mnt_dir + length - suffix, "resolv.conf"))
            snprintf(path, sizeof path, "/proc/%ld/root%s", pid, mount->mnt_dir);
    }
    int descriptor = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    return descriptor < 0 ? must_open("/dev/null", O_RDONLY) : descriptor;
}

/* The helper sets the alias only when the tap and all of its rules are in place. */
static int has_tap(const char *alias)
{
    struct {
        struct nlmsghdr header;
        struct ifinfomsg link;
    } request = {
        {.nlmsg_len = sizeof request, .nlmsg_type = RTM_GETLINK, .nlmsg_flags = NLM_F_REQUEST},
        {.ifi_index = if_nametoindex(tap)},
    };
    char reply[8192];
    int netlink = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    if (!request.link.ifi_index || send(netlink, &request, sizeof request, 0) < 0)
        return 0;
    ssize_t length = recv(netlink, reply, sizeof reply, 0);
    return length > 0 && memmem(reply, length, alias, strlen(alias) + 1);
}

/* Returns whether the helper answered. It closes the connection after its answer. */
static int ask(const char *path, char *alias, const int *descriptors, char *answer, size_t size)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval timeout = {.tv_sec = HELPER_TIMEOUT};
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(DESCRIPTORS * sizeof(int))];
    } rights = {{
        .cmsg_len = CMSG_LEN(DESCRIPTORS * sizeof(int)),
        .cmsg_level = SOL_SOCKET,
        .cmsg_type = SCM_RIGHTS,
    }};
    struct msghdr message = {
        .msg_iov = &(struct iovec){alias, strlen(alias)},
        .msg_iovlen = 1,
        .msg_control = &rights,
        .msg_controllen = sizeof rights,
    };
    memcpy(CMSG_DATA(&rights.header), descriptors, DESCRIPTORS * sizeof(int));
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    memset(answer, 0, size);

    int helper = socket(AF_UNIX, SOCK_STREAM, 0);
    setsockopt(helper, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(helper, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    int answered = connect(helper, (struct sockaddr *)&address, sizeof address) == 0 &&
                   sendmsg(helper, &message, MSG_NOSIGNAL) > 0 &&
                   recv(helper, answer, size - 1, MSG_WAITALL) > 0;
    close(helper);
    return answered;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: tap-hook SOCKET TAP ALIAS\n", stderr);
        return 2;
    }
    tap = argv[2];
    long pid = container_pid();
    if (!pid)
        fail("the container runtime gave the hook no process id", "");
    int descriptors[DESCRIPTORS] = {
        [POD_NETWORK] = open_proc(pid, "ns/net"),
        [NODE_NETWORK] = must_open("/proc/self/ns/net", O_RDONLY),
        [GID_MAP] = open_proc(pid, "gid_map"),
        [RESOLV_CONF] = open_resolv_conf(pid),
    };
    if (setns(descriptors[POD_NETWORK], CLONE_NEWNET))
        fail("can't enter the pod's network namespace", strerror(errno));

    char answer[2048];
    for (time_t end = time(NULL) + HELPER_TIMEOUT; time(NULL) < end; usleep(100 * 1000)) {
        if (has_tap(argv[3]))
            return 0;
        /* A tap that the helper did not finish goes away when this descriptor is closed. */
        descriptors[TUN] = must_open("/dev/net/tun", O_RDWR);
        int answered = ask(argv[1], argv[3], descriptors, answer, sizeof answer);
        close(descriptors[TUN]);
        if (answered && strcmp(answer, "ok"))
            fail(answer, "");
        if (answered)
            return 0;
    }
    fail("the tap helper on this node does not answer", "check its pod, and run dra-driver doctor");
}
