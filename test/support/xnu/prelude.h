// Comes first in every file that is compiled against Apple's headers and then run on Linux.
#pragma once

// Apple's `long long` would give functions other symbol names than they have on the Linux side.
#define _UINT64_T
typedef unsigned long uint64_t;

// Apple's initializer writes a signature, which glibc would read as locked. Apple's struct is the larger one.
#include <pthread.h>
#undef PTHREAD_MUTEX_INITIALIZER
#define PTHREAD_MUTEX_INITIALIZER \
  {}
