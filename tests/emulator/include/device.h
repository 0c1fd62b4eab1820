// Included ahead of every module, so that g++ accepts CUDA C++. It is precompiled, and g++ generates
// code only for what a module uses, so an addition here costs little.
#ifndef EMULATOR_DEVICE_H
#define EMULATOR_DEVICE_H

// nvcc includes these unasked too. C++'s <math.h> brings the float overloads of exp, log and the rest.
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <type_traits>
#include <utility>

#define __CUDACC__ 1
#define __CUDA_ARCH__ 900

#define __global__ __attribute__((visibility("default")))
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)  // our nvcc reads the bound from the source text
#define __align__(bytes) __attribute__((aligned(bytes)))

// Blocks run one at a time on one host thread, so one copy of each variable is enough. Unlike `static`,
// this gathers a module's shared variables in one piece, which the driver poisons before each block.
#define __shared__ thread_local
extern "C" {
__attribute__((visibility("default"))) __shared__ char emulator_shared_anchor;
}

// There is one address space, and there are no caches.
inline void *__cvta_global_to_generic(size_t address) { return reinterpret_cast<void *>(address); }
template <class T>
void __stwb(T *target, T value) { *target = value; }

#include "atomics.h"
#include "device_math.h"
#include "kernel_export.h"
#include "synchronization.h"
#include "vectors.h"

#endif
