// What the stand-ins for CUDA's libraries share. A function returns 0 for success.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A number from the environment. README.md lists the variables.
static inline double setting(const char *name, double otherwise) {
  const char *text = getenv(name);
  return text ? atof(text) : otherwise;
}

// Starts the driver if need be, and returns its error code.
int null_start(void);
// A pointer that no other call has returned, for a handle that is never followed.
void *null_handle(void);
size_t null_total_bytes(void);
size_t null_free_bytes(void);

// Defines a function whose first argument receives a new handle.
#define MAKES_HANDLE(name)   \
  int name(void **handle) {  \
    *handle = null_handle(); \
    return 0;                \
  }

// Defines a function whose first argument receives a number.
#define ANSWERS(name, value) \
  int name(int *answer) {    \
    *answer = value;         \
    return 0;                \
  }
