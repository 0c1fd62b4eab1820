// Running a kernel.
#pragma once
#include "../include/kernel_interface.h"
#include "driver.h"

namespace emulator {

constexpr unsigned max_block_threads = 1024, max_dynamic_shared = 227 << 10;

struct Launch {
    const char *name;
    const Kernel *kernel;
    void (*function)();
    void **arguments;
    dim3 grid, block;
    void *static_shared;
    size_t static_shared_size, dynamic_shared_size;
    bool reverse;
};

// Runs every thread of every block. Fails if one of them faults.
void run_grid(const Launch &launch);

// Calls `body`, and fails if it crashes or calls `fault`. An exception could not do the job of `fault`,
// which has to leave a fiber or a signal handler. No destructor runs on the way out.
void catch_faults(const char *kernel, void (*body)());
[[noreturn]] void fault(CUresult status, const char *format, ...) __attribute__((format(printf, 2, 3)));

}  // namespace emulator
