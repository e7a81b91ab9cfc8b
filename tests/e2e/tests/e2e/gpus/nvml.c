/* A stand-in for libnvidia-ml.so.1, with four GPUs and a fifth that is cut into two MIG slices.
 *
 * GPUs 0 and 2 share two NVLinks. Files in the working folder break things: `mismatch` the library,
 * `lost-N` a GPU, and `xid-N` sends the Xid error whose number it holds.
 * Compile it with `-include nvml.h` to hold it against NVIDIA's own declarations. */

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifndef NVML_API_VERSION
typedef unsigned nvmlReturn_t, nvmlEnableState_t, nvmlGpuTopologyLevel_t, nvmlAffinityScope_t;
typedef struct { void *handle; } nvmlDevice_t, nvmlEventSet_t;
typedef struct { unsigned long long total, free, used; } nvmlMemory_t;
typedef struct {
    char busIdLegacy[16];
    unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
    char busId[32];
} nvmlPciInfo_t;
typedef struct {
    nvmlDevice_t device;
    unsigned long long eventType, eventData;
    unsigned gpuInstanceId, computeInstanceId;
} nvmlEventData_t;
#endif

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, TIMEOUT = 10, LOST = 15, MISMATCH = 18 };
enum { GPUS = 5, SLICED = 4, SLICES = 2 };

static char devices[GPUS + SLICES];

static unsigned number(nvmlDevice_t device) { return *(char **)&device - devices; }

static nvmlReturn_t handle(unsigned index, nvmlDevice_t *device) {
    char *place = devices + index;
    memcpy(device, &place, sizeof place);
    return OK;
}

static const char *file(const char *prefix, unsigned index) {
    static char path[32];
    snprintf(path, sizeof path, "%s-%u", prefix, index);
    return path;
}

static nvmlReturn_t on_bus(unsigned bus, nvmlPciInfo_t *pci) {
    memset(pci, 0, sizeof *pci);
    pci->bus = bus;
    return OK;
}

nvmlReturn_t nvmlInit_v2(void) { return access("mismatch", F_OK) ? OK : MISMATCH; }

const char *nvmlErrorString(nvmlReturn_t code) { return (int)code == LOST ? "GPU is lost" : "Error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned size) {
    snprintf(text, size, "570.86.15");
    return OK;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { return *count = GPUS, OK; }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    return access(file("lost", index), F_OK) ? handle(index, device) : LOST;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *text, unsigned size) {
    const char *slice = number(device) >= GPUS ? " MIG 1g.5gb" : "";
    snprintf(text, size, "%s%s", number(device) == 3 ? "Tesla T4" : "NVIDIA A100-SXM4-40GB", slice);
    return OK;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *text, unsigned size) {
    snprintf(text, size, "%s-%u", number(device) >= GPUS ? "MIG" : "GPU", number(device));
    return OK;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    unsigned long long gib = number(device) >= GPUS ? 5 : number(device) == 3 ? 16 : 40;
    *memory = (nvmlMemory_t){.total = gib << 30, .free = 1, .used = 2};
    return access(file("lost", number(device)), F_OK) ? OK : LOST;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    return *minor = 100 + number(device), OK;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    return *major = number(device) == 3 ? 7 : 8, *minor = number(device) == 3 ? 5 : 0, OK;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    return on_bus(number(device), pci);
}

nvmlReturn_t nvmlDeviceGetMemoryAffinity(nvmlDevice_t device, unsigned words, unsigned long *nodes,
                                         nvmlAffinityScope_t scope) {
    memset(nodes, 0, words * sizeof *nodes);
    *nodes = 1ul << number(device) / 2;
    return scope == 0 ? OK : INVALID;
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t one, nvmlDevice_t other,
                                                 nvmlGpuTopologyLevel_t *level) {
    return *level = number(one) / 2 == number(other) / 2 ? 10 : 50, OK;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *state) {
    *state = link < 2;
    return number(device) != 0 && number(device) != 2 ? UNSUPPORTED : link < 12 ? OK : INVALID;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci) {
    return link < 2 ? on_bus(2 - number(device), pci) : INVALID;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    *current = *pending = number(device) == SLICED;
    return number(device) == 3 ? UNSUPPORTED : OK;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    return *count = number(device) == SLICED ? 7 : 0, OK;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *slice) {
    return number(device) == SLICED && index < SLICES ? handle(GPUS + index, slice) : NOT_FOUND;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) { return memset(set, 1, sizeof *set), OK; }

static unsigned long long registered[GPUS];

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long kinds,
                                      nvmlEventSet_t set) {
    return (void)set, registered[number(device)] = kinds, OK;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned millis) {
    for (unsigned index = 0; index < GPUS; index++) {
        FILE *xid = registered[index] & 8 ? fopen(file("xid", index), "r") : NULL;
        int is_written = xid && fscanf(xid, "%llu", &event->eventData) == 1;
        if (xid) fclose(xid);
        if (is_written) {
            unlink(file("xid", index));
            event->eventType = 8;
            return handle(index, &event->device);
        }
    }
    usleep(millis * 50);
    return (void)set, TIMEOUT;
}
