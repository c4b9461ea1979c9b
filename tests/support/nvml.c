/* A stand-in for libnvidia-ml.so.1, so that tests go through the real pynvml bindings.
 *
 * FAKE_GPUS holds "name,total MiB,free MiB,major,minor" for each card, joined by ";".
 * A card named "lost" has fallen off the bus. FAKE_NVML_INIT is the code that init returns.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, GPU_IS_LOST = 15 };
typedef struct { char name[64], uuid[64]; unsigned long long total, free; int major, minor; } Card;
static Card cards[8];
static unsigned count;

int nvmlInitWithFlags(unsigned flags) {
    if (getenv("FAKE_NVML_INIT")) return atoi(getenv("FAKE_NVML_INIT"));
    const char *rest = getenv("FAKE_GPUS");
    for (count = 0; rest && *rest; count++) {
        Card *c = &cards[count];
        sscanf(rest, "%63[^,],%llu,%llu,%d,%d", c->name, &c->total, &c->free, &c->major, &c->minor);
        sprintf(c->uuid, "GPU-%u%u%u%u-fake", count, count, count, count);
        if ((rest = strchr(rest, ';'))) rest++;
    }
    return OK;
}
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **out) {
    *out = &cards[index];
    return strcmp(cards[index].name, "lost") ? OK : GPU_IS_LOST;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, Card **out) {
    for (unsigned i = 0; i < count; i++)
        if (!strcmp(uuid, cards[i].uuid)) return *out = &cards[i], OK;
    return NOT_FOUND;
}
int nvmlDeviceGetName(Card *c, char *out, unsigned size) { strncpy(out, c->name, size); return OK; }
int nvmlDeviceGetUUID(Card *c, char *out, unsigned size) { strncpy(out, c->uuid, size); return OK; }
int nvmlDeviceGetMemoryInfo(Card *c, unsigned long long *out) {
    out[0] = c->total << 20, out[1] = c->free << 20, out[2] = out[0] - out[1];
    return OK;
}
int nvmlDeviceGetCudaComputeCapability(Card *c, int *major, int *minor) {
    *major = c->major, *minor = c->minor;
    return OK;
}
int nvmlDeviceGetUtilizationRates(Card *c, unsigned *out) { out[0] = 87, out[1] = 40; return OK; }
int nvmlDeviceGetPowerUsage(Card *c, unsigned *out) { return NOT_SUPPORTED; }
int nvmlDeviceGetTemperature(Card *c, int sensor, unsigned *out) { *out = 61; return OK; }
