// What a compiled module and the driver know of each other. Both sides include this file.
#pragma once

struct dim3 {
    unsigned x = 1, y = 1, z = 1;
};

namespace emulator {

struct Parameter {
    unsigned size, alignment;
};

// A module exports one of these for each kernel, as `emulator_kernel_NAME`.
struct Kernel {
    void (*call)(void (*function)(), void **arguments);
    const Parameter *parameters;  // ends with a size of 0
    unsigned max_threads;         // from __launch_bounds__
};

// The ways in which the lanes of a warp can meet.
enum class Meeting { sync, shuffle, vote };

}  // namespace emulator

// The driver defines these. Keeping them out of the modules keeps compiling cheap.
#pragma GCC visibility push(default)
extern "C" {
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
extern char emulator_dynamic_shared[];

// Waits for the rest of the block. Returns how many threads passed a true `vote`.
int emulator_barrier(int line, bool vote);

// Waits for the lanes in `mask`. A shuffle returns the `value` of lane `source`; a vote returns
// one bit for each lane whose `value` is not 0.
unsigned long long emulator_meet(emulator::Meeting meeting, unsigned mask, unsigned long long value,
                                 int source);

int emulator_lane();
[[noreturn]] void emulator_trap();
unsigned short emulator_to_half(double value);
float emulator_from_half(unsigned short bits);
}
#pragma GCC visibility pop
