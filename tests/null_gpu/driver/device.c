// The CUDA driver, the runtime and cuBLAS: an H100 whose kernels are launched and do nothing.
#include "null_gpu.h"
#include <dlfcn.h>
#include <driver_types.h>

enum { CUDA_13 = 13000, MULTIPROCESSORS = 132, L2_BYTES = 50 << 20, BUS_BITS = 5120 };
enum { SHARED_BYTES = 49152, SHARED_BYTES_ON_REQUEST = 232448, SHARED_BYTES_IN_ALL = 233472 };

// Tests read these through ctypes. A drain waits for all that was launched, and leaves a GPU idle.
long null_launches, null_drains, null_event_waits;

static pid_t started_in;
static __thread int current_device;

int null_start(void) {
  if (getenv("NULL_FAULT")) return setting("NULL_FAULT", 0);
  if (!started_in) started_in = getpid();
  // Like the real driver, this one does not survive a fork.
  return started_in == getpid() ? cudaSuccess : cudaErrorInitializationError;
}

void *null_handle(void) {
  static long last = 0x1000;
  return (void *)__sync_add_and_fetch(&last, 64);
}

// Which devices there are.

static int visible_devices(void) {
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  if (!list) return setting("NULL_GPUS", 2);
  int count = *list != 0;
  for (; *list; list++) count += *list == ',';
  return count;
}

int cudaGetDeviceCount(int *count) {
  *count = visible_devices();
  return null_start();
}
int cudaGetDevice(int *device) {
  *device = current_device;
  return null_start();
}
int cudaSetDevice(int device) {
  current_device = device;
  return device < visible_devices() ? null_start() : cudaErrorInvalidDevice;
}
int cuInit(void) { return null_start(); }
int cuDeviceGet(int *device, int index) {
  *device = index;
  return 0;
}
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  *flags = 0;
  *active = started_in && device == current_device;
  return 0;
}
int cudaDeviceGetPCIBusId(char *id, int size, int device) {
  snprintf(id, size, "0000:%02x:00.0", device);
  return 0;
}
ANSWERS(cuDeviceGetCount, visible_devices())
ANSWERS(cuCtxGetDevice, current_device)
ANSWERS(cudaDeviceCanAccessPeer, 0)
ANSWERS(cudaDriverGetVersion, setting("NULL_DRIVER", CUDA_13))
ANSWERS(cudaRuntimeGetVersion, CUDA_13)
ANSWERS(cuDriverGetVersion, CUDA_13)

// What each device is.

static const int ATTRIBUTES[cudaDevAttrMax] = {
    [cudaDevAttrMaxThreadsPerBlock] = 1024,
    [cudaDevAttrMaxBlockDimX] = 1024,
    [cudaDevAttrMaxBlockDimY] = 1024,
    [cudaDevAttrMaxBlockDimZ] = 64,
    [cudaDevAttrMaxGridDimX] = INT32_MAX,
    [cudaDevAttrMaxGridDimY] = 65535,
    [cudaDevAttrMaxGridDimZ] = 65535,
    [cudaDevAttrMaxSharedMemoryPerBlock] = SHARED_BYTES,
    [cudaDevAttrMaxSharedMemoryPerBlockOptin] = SHARED_BYTES_ON_REQUEST,
    [cudaDevAttrMaxSharedMemoryPerMultiprocessor] = SHARED_BYTES_IN_ALL,
    [cudaDevAttrWarpSize] = 32,
    [cudaDevAttrMaxRegistersPerBlock] = 65536,
    [cudaDevAttrMaxRegistersPerMultiprocessor] = 65536,
    [cudaDevAttrClockRate] = 1980000,
    [cudaDevAttrMemoryClockRate] = 2619000,
    [cudaDevAttrGlobalMemoryBusWidth] = BUS_BITS,
    [cudaDevAttrL2CacheSize] = L2_BYTES,
    [cudaDevAttrMultiProcessorCount] = MULTIPROCESSORS,
    [cudaDevAttrMaxThreadsPerMultiProcessor] = 2048,
    [cudaDevAttrMaxBlocksPerMultiprocessor] = 32,
    [cudaDevAttrComputeCapabilityMajor] = 9,
};

int cudaDeviceGetAttribute(int *value, int attribute) {
  *value = attribute < cudaDevAttrMax ? ATTRIBUTES[attribute] : 0;
  return 0;
}
int cuDeviceGetAttribute(int *value, int attribute) {
  return cudaDeviceGetAttribute(value, attribute);
}
int cudaGetDeviceProperties(struct cudaDeviceProp *properties) {
  *properties = (struct cudaDeviceProp){
      .name = "NVIDIA H100 80GB HBM3",
      .major = 9,
      .totalGlobalMem = null_total_bytes(),
      .multiProcessorCount = MULTIPROCESSORS,
      .warpSize = 32,
      .maxThreadsPerBlock = 1024,
      .maxThreadsDim = {1024, 1024, 64},
      .maxGridSize = {INT32_MAX, 65535, 65535},
      .maxThreadsPerMultiProcessor = 2048,
      .maxBlocksPerMultiProcessor = 32,
      .sharedMemPerBlock = SHARED_BYTES,
      .sharedMemPerBlockOptin = SHARED_BYTES_ON_REQUEST,
      .sharedMemPerMultiprocessor = SHARED_BYTES_IN_ALL,
      .regsPerBlock = 65536,
      .regsPerMultiprocessor = 65536,
      .l2CacheSize = L2_BYTES,
      .memoryBusWidth = BUS_BITS,
      .unifiedAddressing = 1,
  };
  return null_start();
}

// Errors.

const char *cudaGetErrorString(int error) {
  switch (error) {
  case cudaErrorMemoryAllocation: return "out of memory";
  case cudaErrorInitializationError: return "initialization error";
  case cudaErrorSystemNotReady: return "system not yet initialized";
  case cudaErrorSystemDriverMismatch:
    return "system has unsupported display driver / cuda driver combination";
  default: return "an error of the null GPU";
  }
}
const char *cudaGetErrorName(void) { return "cudaError"; }
int cuGetErrorString(int error, const char **text) {
  *text = cudaGetErrorString(error);
  return 0;
}

// Streams and events. All work is done by the time that it is launched.

#define COUNTED(name, counter)         \
  int name(void) {                     \
    __sync_add_and_fetch(&counter, 1); \
    return 0;                          \
  }
COUNTED(cudaDeviceSynchronize, null_drains)
COUNTED(cudaStreamSynchronize, null_drains)
COUNTED(cudaEventSynchronize, null_event_waits)
MAKES_HANDLE(cudaEventCreate)
MAKES_HANDLE(cudaEventCreateWithFlags)
MAKES_HANDLE(cudaStreamCreate)
MAKES_HANDLE(cudaStreamCreateWithFlags)
MAKES_HANDLE(cudaStreamCreateWithPriority)

int cudaEventElapsedTime(float *milliseconds) {
  *milliseconds = 1;
  return 0;
}
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -5;
  return 0;
}
int cudaStreamIsCapturing(void *stream, int *status) {
  *status = cudaStreamCaptureStatusNone;
  return 0;
}
int cudaStreamGetCaptureInfo(void *stream, int *status) {
  return cudaStreamIsCapturing(stream, status);
}

// Kernels.

COUNTED(cudaLaunchKernel, null_launches)
COUNTED(cudaLaunchKernelExC, null_launches)
COUNTED(__cudaLaunchKernel, null_launches)
COUNTED(cuLaunchKernel, null_launches)
COUNTED(cuLaunchKernelEx, null_launches)
COUNTED(cublasGemmEx, null_launches)
COUNTED(cublasLtMatmul, null_launches)
MAKES_HANDLE(__cudaGetKernel)
MAKES_HANDLE(cuModuleLoad)
MAKES_HANDLE(cuModuleLoadData)
MAKES_HANDLE(cuModuleLoadDataEx)
MAKES_HANDLE(cuModuleGetFunction)
MAKES_HANDLE(cuCtxGetCurrent)
MAKES_HANDLE(cuDevicePrimaryCtxRetain)
MAKES_HANDLE(cublasCreate_v2)
MAKES_HANDLE(cublasLtMatmulDescCreate)
MAKES_HANDLE(cublasLtMatmulPreferenceCreate)
MAKES_HANDLE(cublasLtMatrixLayoutCreate)
ANSWERS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)
ANSWERS(cuOccupancyMaxActiveBlocksPerMultiprocessor, 2)

void **__cudaRegisterFatBinary(void) {
  static void *handle;
  return &handle;
}
int cudaFuncGetAttributes(struct cudaFuncAttributes *attributes) {
  *attributes = (struct cudaFuncAttributes){
      .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 90, .binaryVersion = 90};
  return 0;
}
int cuFuncGetAttribute(int *value, int attribute) {
  enum { MAX_THREADS_PER_BLOCK = 0, REGISTERS = 4 };
  *value = attribute == MAX_THREADS_PER_BLOCK ? 1024 : attribute == REGISTERS ? 32 : 0;
  return 0;
}
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int wanted, void *results,
                                   int *found) {
  *found = 1;
  return 0;
}

static int succeed(void) { return 0; }
int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                     unsigned long long flags, int *status) {
  void *ours = dlsym(RTLD_DEFAULT, name);
  *function = ours ? ours : (void *)succeed;
  if (status) *status = 0;
  return 0;
}
