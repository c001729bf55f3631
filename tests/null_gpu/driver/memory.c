// Device memory is host memory, which costs nothing until it is touched.
#include "null_gpu.h"
#include <driver_types.h>
#include <sys/mman.h>

enum { HEADER_BYTES = 4096, MOST_PINNED_BLOCKS = 65536 };

static size_t used_bytes;
static __thread int last_error;
static struct { char *start; size_t bytes; } pinned[MOST_PINNED_BLOCKS];
static int pinned_blocks;

size_t null_total_bytes(void) { return setting("NULL_BYTES", 85017493504.); }
size_t null_free_bytes(void) {
  return null_total_bytes() - setting("NULL_TAKEN_BYTES", 0) - used_bytes;
}

// A block's size is kept in a header before it.
static void *map(size_t bytes) {
  char *header = mmap(0, HEADER_BYTES + bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  *(size_t *)header = bytes;
  return header + HEADER_BYTES;
}

int cudaMalloc(void **block, size_t bytes) {
  if (bytes > null_free_bytes()) return last_error = cudaErrorMemoryAllocation;
  used_bytes += bytes;
  *block = map(bytes);
  return null_start();
}
int cudaFree(char *block) {
  if (!block) return 0;
  size_t bytes = *(size_t *)(block - HEADER_BYTES);
  used_bytes -= bytes;
  return munmap(block - HEADER_BYTES, HEADER_BYTES + bytes);
}
int cudaGetLastError(void) {
  int error = last_error;
  last_error = 0;
  return error;
}
int cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
  *free_bytes = null_free_bytes();
  *total_bytes = null_total_bytes();
  return 0;
}

int cudaHostAlloc(void **block, size_t bytes) {
  int index = __sync_fetch_and_add(&pinned_blocks, 1);
  pinned[index].start = *block = map(bytes);
  pinned[index].bytes = bytes;
  return 0;
}
int cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, char *pointer) {
  *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
  for (int i = 0; i < pinned_blocks; i++)
    if (pointer >= pinned[i].start && pointer < pinned[i].start + pinned[i].bytes)
      attributes->type = cudaMemoryTypeHost;
  return 0;
}
int cuPointerGetAttribute(uint64_t *value, int attribute, uint64_t pointer) {
  enum { DEVICE_POINTER = 3 };
  if (attribute == DEVICE_POINTER) *value = pointer;
  return 0;
}

static int is_copied(size_t bytes) { return bytes <= setting("NULL_COPY_LIMIT", 1e12); }

int cudaMemcpyAsync(void *to, void *from, size_t bytes) {
  if (is_copied(bytes)) memmove(to, from, bytes);
  return 0;
}
int cudaMemsetAsync(void *to, int value, size_t bytes) {
  if (is_copied(bytes)) memset(to, value, bytes);
  return 0;
}
int cudaStreamSynchronize(void);
int cudaMemcpy(void *to, void *from, size_t bytes) {
  return cudaMemcpyAsync(to, from, bytes) + cudaStreamSynchronize();
}
int cudaMemset(void *to, int value, size_t bytes) { return cudaMemsetAsync(to, value, bytes); }
