/* A stand-in for libnvidia-ml.so.1. It answers from the `key=value` lines of nvml.description,
 * which lies beside the library and is read at each call, and takes events from nvml.events.
 *
 * A key that is absent is "not supported". `fail.<function>` and `<device>.fail` hold an error
 * code to return, and a call waits for as long as `hang.<function>` is there.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, UNINITIALIZED, INVALID, UNSUPPORTED, NOT_FOUND = 6, TIMEOUT = 10, UNKNOWN = 999 };
enum { LONGEST = 4096, POLL_MS = 20, NO_ATTACH = 2 };

typedef unsigned long long u64;
typedef uintptr_t Device; /* 256 * (GPU + 1), plus (MIG index + 1) for a MIG device */
typedef struct { char legacy[16]; unsigned domain, bus, slot, id, subsystem; char bus_id[32]; } Pci;
typedef struct { unsigned engines[6], gpu_slices, compute_slices; u64 megabytes; } Attributes;
typedef struct { Device parent; unsigned id, profile, start, size; } InstanceInfo;
typedef struct { uint8_t cluster[16]; unsigned status, clique; uint8_t state; } Fabric;
typedef struct { unsigned id, scope; int64_t time, latency; unsigned type, result; u64 value; } Field;
typedef struct { Device device; u64 type, data; unsigned gpu_instance, compute_instance; } Event;
typedef struct { long offset; u64 types[64]; } EventSet;

static int sessions;
static u64 attached; /* a bit for each GPU that is open, as with the real library */

static unsigned gpu_of(Device device) { return device / 256 - 1; }
static Device handle_of(unsigned gpu) { return 256 * (gpu + 1); }

static FILE *beside(const char *name, const char *mode) {
    Dl_info self;
    char path[LONGEST];
    dladdr((void *)beside, &self);
    int directory = strrchr(self.dli_fname, '/') - self.dli_fname;
    snprintf(path, sizeof path, "%.*s/%s", directory, self.dli_fname, name);
    return fopen(path, mode);
}

/* The value of a device's key, or of the driver's if `device` is 0. NULL if there is none. */
static const char *get(Device device, const char *format, ...) {
    static __thread char line[LONGEST];
    char key[256];
    int length = 0;
    if (device) length += sprintf(key, "gpu%u.", gpu_of(device));
    if (device % 256) length += sprintf(key + length, "mig%u.", (unsigned)(device % 256 - 1));
    va_list arguments;
    va_start(arguments, format);
    length += vsprintf(key + length, format, arguments);
    va_end(arguments);

    FILE *file = beside("nvml.description", "re");
    const char *value = NULL;
    while (file && !value && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = 0;
        if (!strncmp(line, key, length) && line[length] == '=') value = line + length + 1;
    }
    if (file) fclose(file);
    return value;
}

static int enter(const char *function, Device device) {
    while (get(0, "hang.%s", function)) usleep(POLL_MS * 1000);
    const char *code = get(0, "fail.%s", function);
    if (!code && device) code = get(handle_of(gpu_of(device)), "fail");
    if (code) return atoi(code);
    return sessions || !strcmp(function, "nvmlInitWithFlags") ? OK : UNINITIALIZED;
}

static int text(const char *value, char *out, unsigned size) {
    if (value) snprintf(out, size, "%s", value);
    return value ? OK : UNSUPPORTED;
}

static int scan(const char *value, const char *format, ...) {
    if (!value) return UNSUPPORTED;
    va_list arguments;
    va_start(arguments, format);
    int read = vsscanf(value, format, arguments);
    va_end(arguments);
    return read > 0 ? OK : UNKNOWN;
}

static int pci(const char *value, Pci *out) { return text(value, out->bus_id, sizeof out->bus_id); }

/* Tests read this to learn which GPUs could not be reset now. */
static void set_attached(u64 gpus) {
    if (gpus == attached) return;
    attached = gpus;
    FILE *file = beside("nvml.attached", "ae");
    if (file) fprintf(file, "%d %llu\n", getpid(), gpus), fclose(file);
}

#define ENTER(device) do { int failure = enter(__func__, device); if (failure) return failure; } while (0)
#define TEXT(function, key) \
    int function(Device d, char *out, unsigned size) { ENTER(d); return text(get(d, key), out, size); }
#define NUMBER(function, key, type, format) \
    int function(Device d, type *out) { ENTER(d); return scan(get(d, key), format, out); }

/* The driver */

int nvmlInitWithFlags(unsigned flags) {
    ENTER(0);
    __atomic_add_fetch(&sessions, 1, __ATOMIC_SEQ_CST);
    if (!(flags & NO_ATTACH)) set_attached((1ULL << atoi(get(0, "count"))) - 1);
    return OK;
}

int nvmlShutdown(void) {
    ENTER(0);
    if (!__atomic_sub_fetch(&sessions, 1, __ATOMIC_SEQ_CST)) set_attached(0);
    return OK;
}

const char *nvmlErrorString(int code) { (void)code; return "Unknown Error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { ENTER(0); return text(get(0, "driver"), out, size); }
int nvmlSystemGetCudaDriverVersion(int *out) { ENTER(0); return scan(get(0, "cuda"), "%d", out); }
int nvmlDeviceGetCount_v2(unsigned *out) { ENTER(0); return scan(get(0, "count"), "%u", out); }

/* GPUs */

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *out) {
    ENTER(handle_of(index));
    if (!get(*out = handle_of(index), "uuid")) return INVALID;
    set_attached(attached | 1ULL << index);
    return OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Device *out) {
    ENTER(0);
    const char *found;
    for (unsigned index = 0; (found = get(handle_of(index), "uuid")); index++)
        if (!strcmp(found, uuid)) return nvmlDeviceGetHandleByIndex_v2(index, out);
    return NOT_FOUND;
}

TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetName, "name")
NUMBER(nvmlDeviceGetMinorNumber, "minor", unsigned, "%u")
NUMBER(nvmlDeviceGetMemoryInfo, "memory", u64, "%llu")
NUMBER(nvmlDeviceGetArchitecture, "architecture", unsigned, "%u")
NUMBER(nvmlDeviceGetTotalEnergyConsumption, "energy", u64, "%llu")

int nvmlDeviceGetPciInfo_v3(Device d, Pci *out) { ENTER(d); return pci(get(d, "bus"), out); }

int nvmlDeviceGetCudaComputeCapability(Device d, int *major, int *minor) {
    ENTER(d);
    return scan(get(d, "capability"), "%d.%d", major, minor);
}

int nvmlDeviceGetFieldValues(Device d, int count, Field *fields) {
    ENTER(d);
    for (Field *field = fields; field < fields + count; field++) {
        field->type = 1; /* unsigned int */
        field->result = scan(get(d, "field%u", field->id), "%llu", &field->value);
    }
    return OK;
}

int nvmlDeviceSetComputeMode(Device d, unsigned mode) {
    ENTER(d);
    FILE *file = beside("nvml.modes", "ae");
    if (file) fprintf(file, "%u %u\n", gpu_of(d), mode), fclose(file);
    return OK;
}

int nvmlDeviceGetGpuFabricInfo(Device d, Fabric *out) {
    ENTER(d);
    char hex[33];
    int result = scan(get(d, "fabric"), "%hhu %u %u %32s", &out->state, &out->status, &out->clique, hex);
    for (int i = 0; !result && i < 16; i++) sscanf(hex + 2 * i, "%2hhx", &out->cluster[i]);
    return result;
}

/* Links */

int nvmlDeviceGetTopologyCommonAncestor(Device d, Device other, unsigned *out) {
    ENTER(d);
    return scan(get(d, "ancestor%u", gpu_of(other)), "%u", out);
}

int nvmlDeviceGetNvLinkState(Device d, unsigned link, unsigned *active) {
    ENTER(d);
    *active = 1;
    return get(d, "link%u", link) ? OK : link ? INVALID : UNSUPPORTED;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Device d, unsigned link, Pci *out) {
    ENTER(d);
    return pci(get(d, "link%u", link), out);
}

/* MIG. A GPU instance's handle is that of its first MIG device. */

int nvmlDeviceGetMigMode(Device d, unsigned *current, unsigned *pending) {
    ENTER(d);
    int result = scan(get(d, "mig"), "%u", current);
    *pending = *current;
    return result;
}

int nvmlDeviceGetMaxMigDeviceCount(Device d, unsigned *out) { ENTER(d); *out = get(d, "mig") ? 7 : 0; return OK; }

int nvmlDeviceGetMigDeviceHandleByIndex(Device d, unsigned index, Device *out) {
    ENTER(d);
    return get(*out = d + index + 1, "uuid") ? OK : NOT_FOUND;
}

NUMBER(nvmlDeviceGetGpuInstanceId, "gi", unsigned, "%u")
NUMBER(nvmlDeviceGetComputeInstanceId, "ci", unsigned, "%u")

int nvmlDeviceGetAttributes_v2(Device d, Attributes *out) {
    ENTER(d);
    return scan(get(d, "shape"), "%u %u %llu", &out->gpu_slices, &out->compute_slices, &out->megabytes);
}

int nvmlDeviceGetGpuInstanceById(Device d, unsigned id, Device *out) {
    ENTER(d);
    unsigned found;
    for (*out = d + 1; *out <= d + 7; ++*out)
        if (!scan(get(*out, "gi"), "%u", &found) && found == id) return OK;
    return NOT_FOUND;
}

/* A profile's id is not its number among the NVML_GPU_INSTANCE_PROFILE constants. */
static unsigned profile_id(unsigned profile) { return 100 - profile; }

int nvmlGpuInstanceGetInfo(Device instance, InstanceInfo *out) {
    ENTER(instance);
    int result = scan(get(instance, "profile"), "%u", &out->profile);
    out->profile = profile_id(out->profile);
    return result;
}

int nvmlDeviceGetGpuInstanceProfileInfo(Device d, unsigned profile, unsigned *id) {
    ENTER(d);
    *id = profile_id(profile);
    return OK;
}

/* Events. A set hears only what is appended after it is made, for the GPUs registered with it. */

NUMBER(nvmlDeviceGetSupportedEventTypes, "events", u64, "%llu")

int nvmlEventSetCreate(EventSet **out) {
    ENTER(0);
    *out = calloc(1, sizeof **out);
    FILE *file = beside("nvml.events", "re");
    if (file) fseek(file, 0, SEEK_END), (*out)->offset = ftell(file), fclose(file);
    return OK;
}

int nvmlDeviceRegisterEvents(Device d, u64 types, EventSet *set) {
    ENTER(d);
    u64 supported;
    if (scan(get(d, "events"), "%llu", &supported) || types & ~supported) return UNSUPPORTED;
    set->types[gpu_of(d)] |= types;
    return OK;
}

static int next_event(EventSet *set, Event *out) {
    FILE *file = beside("nvml.events", "re");
    if (!file) return 0;
    fseek(file, set->offset, SEEK_SET);
    char line[256];
    unsigned gpu;
    int found = 0;
    while (!found && fgets(line, sizeof line, file) && strchr(line, '\n')) {
        set->offset = ftell(file);
        sscanf(line, "%u %llu %llu %u %u", &gpu, &out->type, &out->data, &out->gpu_instance, &out->compute_instance);
        out->device = handle_of(gpu);
        found = (set->types[gpu] & out->type) != 0;
    }
    fclose(file);
    return found;
}

int nvmlEventSetWait_v2(EventSet *set, Event *out, unsigned timeout_ms) {
    ENTER(0);
    for (unsigned waited = 0; !next_event(set, out); waited += POLL_MS) {
        if (waited >= timeout_ms) return TIMEOUT;
        usleep(POLL_MS * 1000);
    }
    return OK;
}

int nvmlEventSetFree(EventSet *set) { free(set); return OK; }
