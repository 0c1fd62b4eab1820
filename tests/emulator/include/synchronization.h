// Barriers, shuffles and votes. Each hands control to the driver, which runs other threads meanwhile.
#pragma once
#include "kernel_interface.h"

constexpr int warpSize = 32;

// Macros, because the line tells one barrier from another.
#define __syncthreads() ((void)emulator_barrier(__LINE__, false))
#define __syncthreads_count(vote) emulator_barrier(__LINE__, (vote))
#define __syncthreads_or(vote) int(emulator_barrier(__LINE__, (vote)) != 0)
#define __syncthreads_and(vote) int(emulator_barrier(__LINE__, !(vote)) == 0)

// Only one thread runs at a time, so every write is visible at once.
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}

// There is no time here. A thread that waits for the clock goes on at once.
inline long long clock64() {
    static long long now;
    return now += 1ll << 32;
}

inline void __trap() { emulator_trap(); }

inline void __syncwarp(unsigned mask = ~0u) { emulator_meet(emulator::Meeting::sync, mask, 0, 0); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
    return emulator_meet(emulator::Meeting::vote, mask, vote != 0, 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

namespace emulator {

template <class T>
T shuffle(unsigned mask, T value, int source) {
    static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    bits = emulator_meet(Meeting::shuffle, mask, bits, source);
    __builtin_memcpy(static_cast<void *>(&value), &bits, sizeof(T));
    return value;
}

}  // namespace emulator

// `width` cuts the warp into groups. A lane whose source is out of reach keeps its own value.
template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
    return emulator::shuffle(mask, value, (emulator_lane() & -width) | (source & (width - 1)));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
    int lane = emulator_lane(), last_in_group = lane | (width - 1);
    return emulator::shuffle(mask, value, (lane ^ flip) <= last_in_group ? lane ^ flip : lane);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    int lane = emulator_lane();
    return emulator::shuffle(mask, value, lane % width + delta < unsigned(width) ? lane + delta : lane);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    int lane = emulator_lane();
    return emulator::shuffle(mask, value, unsigned(lane % width) >= delta ? lane - delta : lane);
}
