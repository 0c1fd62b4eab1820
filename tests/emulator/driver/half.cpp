// Conversions to and from float16, in software, as not every g++ has the type.
// The format: a sign bit, 5 bits of exponent biased by 15, and 10 bits of fraction.
#include <algorithm>
#include <cmath>

#include "../include/kernel_interface.h"

unsigned short emulator_to_half(double value) {
    if (std::isnan(value)) return 0x7fff;
    int sign = std::signbit(value) ? 0x8000 : 0;
    double magnitude = std::fabs(value);
    if (magnitude >= 65520) return sign | 0x7c00;  // rounds to infinity
    int exponent = std::max(std::ilogb(magnitude), -14);
    int significand = std::rint(std::ldexp(magnitude, 10 - exponent));  // ties go to even
    // The leading 1 of a normal number, and any carry from rounding, spill into the exponent.
    return sign | (((exponent + 14) << 10) + significand);
}

float emulator_from_half(unsigned short bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude;
    if (exponent == 31) magnitude = fraction ? NAN : INFINITY;
    else if (exponent == 0) magnitude = std::ldexp(float(fraction), -24);
    else magnitude = std::ldexp(float(1024 + fraction), exponent - 25);
    return bits & 0x8000 ? -magnitude : magnitude;
}
