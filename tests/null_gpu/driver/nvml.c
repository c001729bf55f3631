// NVML, through which torch counts GPUs without starting the driver, and we ask how busy one is.
#include "null_gpu.h"

#define SUCCEEDS(name) \
  int name(void) { return 0; }
SUCCEEDS(nvmlInit)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlInitWithFlags)
SUCCEEDS(nvmlDeviceGetHandleByIndex_v2)
SUCCEEDS(nvmlDeviceGetHandleByPciBusId_v2)
SUCCEEDS(nvmlDeviceGetHandleByUUID)
SUCCEEDS(nvmlDeviceGetNvLinkRemoteDeviceType)
SUCCEEDS(nvmlDeviceGetNvLinkRemotePciInfo_v2)
SUCCEEDS(nvmlSystemGetCudaDriverVersion_v2)
ANSWERS(nvmlDeviceGetCount_v2, setting("NULL_GPUS", 2))

int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count) {
  *count = 0;
  return 0;
}
int nvmlDeviceGetComputeMode(void *device, int *mode) {
  *mode = setting("NULL_COMPUTE_MODE", 0);
  return 0;
}
int nvmlDeviceGetUtilizationRates(void *device, unsigned percent[2]) {
  percent[0] = percent[1] = setting("NULL_BUSY", 100);
  return 0;
}
int nvmlDeviceGetMemoryInfo(void *device, unsigned long long bytes[3]) {
  bytes[0] = null_total_bytes();
  bytes[1] = null_free_bytes();
  bytes[2] = bytes[0] - bytes[1];
  return 0;
}
