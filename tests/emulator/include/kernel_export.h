// Describes a kernel to the driver. Our nvcc appends one EMULATOR_EXPORT for each kernel it finds.
#pragma once
#include "kernel_interface.h"

namespace emulator {

template <class Positions, class... Types>
struct Signature;

template <size_t... Positions, class... Types>
struct Signature<std::index_sequence<Positions...>, Types...> {
    static constexpr Parameter parameters[] = {{sizeof(Types), alignof(Types)}..., {0, 0}};

    __attribute__((no_sanitize("alignment"))) static void call(void (*function)(), void **arguments) {
        reinterpret_cast<void (*)(Types...)>(function)(*static_cast<Types *>(arguments[Positions])...);
    }
};

template <class... Types>
constexpr Kernel describe(void (*)(Types...), unsigned max_threads) {
    using Described = Signature<std::index_sequence_for<Types...>, Types...>;
    return {Described::call, Described::parameters, max_threads};
}

}  // namespace emulator

#define EMULATOR_EXPORT(name, ...)                                                                        \
    extern "C" __attribute__((visibility("default"))) constexpr emulator::Kernel emulator_kernel_##name = \
        emulator::describe(name, __VA_ARGS__);
