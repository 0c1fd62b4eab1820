// Atomics. A thread is never interrupted, so plain reads and writes will do. Each returns the old value.
#pragma once

// Overloads and not templates, so that a type that CUDA lacks (atomicAdd on long long) fails here too.
#define EMULATOR_ATOMIC(name, T, update) \
    inline T name(T *address, T value) { \
        T old = *address;                \
        *address = (update);             \
        return old;                      \
    }

#define EMULATOR_INTEGER_ATOMICS(T)                          \
    EMULATOR_ATOMIC(atomicAdd, T, old + value)               \
    EMULATOR_ATOMIC(atomicExch, T, value)                    \
    EMULATOR_ATOMIC(atomicMin, T, value < old ? value : old) \
    EMULATOR_ATOMIC(atomicMax, T, value > old ? value : old) \
    EMULATOR_ATOMIC(atomicAnd, T, old &value)                \
    EMULATOR_ATOMIC(atomicOr, T, old | value)                \
    EMULATOR_ATOMIC(atomicXor, T, old ^ value)               \
    inline T atomicCAS(T *address, T expected, T value) {    \
        T old = *address;                                    \
        if (old == expected) *address = value;               \
        return old;                                          \
    }

EMULATOR_INTEGER_ATOMICS(int)
EMULATOR_INTEGER_ATOMICS(unsigned)
EMULATOR_INTEGER_ATOMICS(unsigned long long)
EMULATOR_ATOMIC(atomicMin, long long, value < old ? value : old)
EMULATOR_ATOMIC(atomicMax, long long, value > old ? value : old)
EMULATOR_ATOMIC(atomicAdd, float, old + value)
EMULATOR_ATOMIC(atomicAdd, double, old + value)
EMULATOR_ATOMIC(atomicExch, float, value)
EMULATOR_ATOMIC(atomicSub, int, old - value)
EMULATOR_ATOMIC(atomicSub, unsigned, old - value)
EMULATOR_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
