// NCCL through files. In every collective each rank posts its part, then reads everyone's, and
// stops if they do not all name the same operation.
#include "null_gpu.h"
#include <limits.h>
#define __CUDA_FP16_H__  // nccl.h needs nothing of these, and pip does not install all that they do.
#define __CUDA_BF16_H__
#define __CUDA_FP8_H__
#include <nccl.h>

enum { TITLE_BYTES = 96, PATIENCE_MILLISECONDS = 400000 };

struct ncclComm {
  char name[40];
  int rank, ranks;
  long collectives;
};

static const int TYPE_BYTES[] = {
    [ncclInt8] = 1,  [ncclUint8] = 1,   [ncclInt32] = 4,   [ncclUint32] = 4,  [ncclInt64] = 8,
    [ncclUint64] = 8, [ncclFloat16] = 2, [ncclFloat32] = 4, [ncclFloat64] = 8, [ncclBfloat16] = 2};

static void fail(const char *what, const char *title) {
  fprintf(stderr, "null NCCL: %s: %s\n", what, title);
  _exit(70);
}

static void name_file(char *path, ncclComm_t group, long collective, int rank) {
  snprintf(path, PATH_MAX, "%s/%s.%ld.%d", getenv("NULL_NCCL_DIR"), group->name, collective, rank);
}

// Returns every rank's `count` values, one rank after another, for the caller to free; or NULL
// if this is one rank of many, alone, to measure its memory.
static char *exchange(const char *operation, const void *ours, size_t count, ncclDataType_t type,
                      int root, ncclComm_t group) {
  if (getenv("NULL_NCCL_SOLO")) return NULL;
  size_t bytes = count * TYPE_BYTES[type];
  long collective = group->collectives++;
  char path[PATH_MAX], scratch[PATH_MAX + 8], title[TITLE_BYTES] = {0}, theirs[TITLE_BYTES];
  snprintf(title, TITLE_BYTES, "%s of %zu, type %d, root %d", operation, count, type, root);

  name_file(path, group, collective, group->rank);
  snprintf(scratch, sizeof scratch, "%s.new", path);
  FILE *file = fopen(scratch, "w");
  fwrite(title, 1, TITLE_BYTES, file);
  fwrite(ours, 1, bytes, file);
  fclose(file);
  rename(scratch, path);

  char *parts = malloc(group->ranks * bytes + 1);
  for (int rank = 0; rank < group->ranks; rank++) {
    name_file(path, group, collective, rank);
    for (int waited = 0; !(file = fopen(path, "r")); waited++) {
      if (waited > PATIENCE_MILLISECONDS) fail("a rank never came", title);
      usleep(1000);
    }
    fread(theirs, 1, TITLE_BYTES, file);
    if (strcmp(title, theirs)) fail(theirs, title);
    fread(parts + rank * bytes, 1, bytes, file);
    fclose(file);
  }
  // Every rank has begun this collective, and so has read all of the one before.
  name_file(path, group, collective - 1, group->rank);
  unlink(path);
  return parts;
}

#define REDUCE_AS(Number)                                                              \
  for (size_t i = 0; i < count; i++) {                                                 \
    Number total = ((Number *)parts)[first + i];                                       \
    for (int rank = 1; rank < ranks; rank++) {                                         \
      Number next = ((Number *)parts)[rank * stride + first + i];                      \
      if (how == ncclMax) total = next > total ? next : total;                         \
      else if (how == ncclMin) total = next < total ? next : total;                    \
      else total += next;                                                              \
    }                                                                                  \
    ((Number *)out)[i] = how == ncclAvg ? total / ranks : total;                       \
  }

// Combines the `count` values from `first` on, of parts that each hold `stride` values.
static void reduce(void *out, char *parts, size_t first, size_t count, size_t stride,
                   ncclDataType_t type, ncclRedOp_t how, int ranks) {
  if (!parts) return;
  if (how == ncclProd) fail("not built", "products");
  else if (type == ncclFloat32) REDUCE_AS(float)
  else if (type == ncclFloat64) REDUCE_AS(double)
  else if (type == ncclInt64) REDUCE_AS(int64_t)
  else if (type == ncclInt32) REDUCE_AS(int32_t)
  else if (type == ncclUint8) REDUCE_AS(uint8_t)
  else fail("not built", "reductions of this type");
  free(parts);
}

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t type,
                           ncclRedOp_t how, ncclComm_t group, cudaStream_t stream) {
  char *parts = exchange("all-reduce", in, count, type, 0, group);
  reduce(out, parts, 0, count, count, type, how, group->ranks);
  return ncclSuccess;
}
ncclResult_t ncclReduce(const void *in, void *out, size_t count, ncclDataType_t type,
                        ncclRedOp_t how, int root, ncclComm_t group, cudaStream_t stream) {
  char *parts = exchange("reduce", in, count, type, root, group);
  reduce(out, parts, 0, group->rank == root ? count : 0, count, type, how, group->ranks);
  return ncclSuccess;
}
ncclResult_t ncclReduceScatter(const void *in, void *out, size_t count, ncclDataType_t type,
                               ncclRedOp_t how, ncclComm_t group, cudaStream_t stream) {
  size_t whole = count * group->ranks;
  char *parts = exchange("reduce-scatter", in, whole, type, 0, group);
  reduce(out, parts, count * group->rank, count, whole, type, how, group->ranks);
  return ncclSuccess;
}
ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t type,
                           ncclComm_t group, cudaStream_t stream) {
  char *parts = exchange("all-gather", in, count, type, 0, group);
  if (parts) memcpy(out, parts, group->ranks * count * TYPE_BYTES[type]);
  free(parts);
  return ncclSuccess;
}
ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t group, cudaStream_t stream) {
  size_t bytes = count * TYPE_BYTES[type];
  char *parts = exchange("broadcast", in, count, type, root, group);
  if (parts) memcpy(out, parts + root * bytes, bytes);
  free(parts);
  return ncclSuccess;
}
ncclResult_t ncclBcast(void *values, size_t count, ncclDataType_t type, int root, ncclComm_t group,
                       cudaStream_t stream) {
  return ncclBroadcast(values, values, count, type, root, group, stream);
}

// Groups. An id names the files of its group's collectives.

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  *id = (ncclUniqueId){0};
  snprintf(id->internal, 40, "%d-%ld", getpid(), (long)null_handle());
  return ncclSuccess;
}
ncclResult_t ncclCommInitRank(ncclComm_t *group, int ranks, ncclUniqueId id, int rank) {
  *group = malloc(sizeof **group);
  **group = (struct ncclComm){.rank = rank, .ranks = ranks};
  strncpy((*group)->name, id.internal, sizeof (*group)->name - 1);
  return ncclSuccess;
}
ncclResult_t ncclCommInitRankConfig(ncclComm_t *group, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  return ncclCommInitRank(group, ranks, id, rank);
}
ncclResult_t ncclCommGetAsyncError(ncclComm_t group, ncclResult_t *error) {
  return *error = ncclSuccess;
}
ncclResult_t ncclCommCount(const ncclComm_t group, int *ranks) {
  *ranks = group->ranks;
  return ncclSuccess;
}
ncclResult_t ncclCommUserRank(const ncclComm_t group, int *rank) {
  *rank = group->rank;
  return ncclSuccess;
}
ncclResult_t ncclGetVersion(int *version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}
const char *ncclGetErrorString(ncclResult_t error) { return "an error of the null GPU"; }
const char *ncclGetLastError(ncclComm_t group) { return ""; }
