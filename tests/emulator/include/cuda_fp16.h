// float16 as a storage type. It converts to float, but has no arithmetic of its own.
#pragma once

struct __half {
    unsigned short bits;

    __half() = default;
    template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
    __half(T value) : bits(emulator_to_half(value)) {}
    operator float() const { return emulator_from_half(bits); }
};

// Without these, `a + b` would be computed in float, where a GPU rounds it to float16.
void operator+(__half, __half) = delete;
void operator-(__half, __half) = delete;
void operator*(__half, __half) = delete;
void operator/(__half, __half) = delete;

struct alignas(4) __half2 {
    __half x, y;
};

using half = __half;
using half2 = __half2;

inline float __half2float(__half x) { return x; }
inline __half __float2half(float x) { return x; }
inline __half __float2half_rn(float x) { return x; }
inline __half __double2half(double x) { return x; }
inline float2 __half22float2(__half2 pair) { return {pair.x, pair.y}; }
inline __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
inline __half2 __float22half2_rn(float2 pair) { return {pair.x, pair.y}; }
inline unsigned short __half_as_ushort(__half x) { return x.bits; }
inline __half __ushort_as_half(unsigned short bits) { return __builtin_bit_cast(__half, bits); }
