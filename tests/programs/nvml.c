/* Stands in for libnvidia-ml.so.1, with the signatures and error numbers of nvml.h.
 *
 * FAKE_NVML has a character for each device: its number, or x for one that has fallen off the bus.
 * Instead it may be "no-driver", "mismatch" or "crash". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    GPU_IS_LOST = 15,
    VERSION_MISMATCH = 18,
} nvmlReturn_t;

typedef const char *nvmlDevice_t;

static const char *devices;

nvmlReturn_t nvmlInit_v2(void) {
    const char *wanted = getenv("FAKE_NVML");
    if (strcmp(wanted, "no-driver") == 0) return DRIVER_NOT_LOADED;
    if (strcmp(wanted, "mismatch") == 0) return VERSION_MISMATCH;
    if (strcmp(wanted, "crash") == 0) abort();
    devices = wanted;
    return SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) {
    devices = NULL;
    return SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) {
    if (!devices) return UNINITIALIZED;
    *count = strlen(devices);
    return SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device) {
    if (!devices) return UNINITIALIZED;
    if (index >= strlen(devices)) return INVALID_ARGUMENT;
    if (devices[index] == 'x') return GPU_IS_LOST;
    *device = &devices[index];
    return SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int length) {
    if (!devices) return UNINITIALIZED;
    unsigned int needed = snprintf(uuid, length, "GPU-%c0000000-1111-2222-3333-444444444444", *device);
    return needed < length ? SUCCESS : INSUFFICIENT_SIZE;
}
