// Turns a crash inside a kernel into a CUDA error.
#include <setjmp.h>
#include <signal.h>

#include <cstdarg>
#include <cstdio>

#include "scheduler.h"

using namespace emulator;

namespace {

constexpr int caught_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
struct sigaction previous_actions[NSIG];
char signal_stack[256 << 10];  // the kernel's own stack may be what overflowed

std::thread::id kernel_thread;
jmp_buf escape;
CUresult fault_status;
char fault_message[256];

void on_signal(int number, siginfo_t *info, void *) {
    if (std::this_thread::get_id() != kernel_thread) {
        // Not a kernel's doing. The instruction runs again and meets the program's own handler.
        sigaction(number, &previous_actions[number], nullptr);
        return;
    }
    if (number == SIGFPE) fault(CUDA_ERROR_LAUNCH_FAILED, "integer division by zero, or overflow");
    if (number == SIGILL) fault(CUDA_ERROR_LAUNCH_FAILED, "illegal instruction");
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal access to address %p", info->si_addr);
}

// Handlers are in place only while a kernel runs, as Python's faulthandler wants the same signals.
struct SignalHandlers {
    stack_t previous_stack;

    SignalHandlers() {
        kernel_thread = std::this_thread::get_id();
        stack_t stack = {};
        stack.ss_sp = signal_stack;
        stack.ss_size = sizeof signal_stack;
        sigaltstack(&stack, &previous_stack);
        struct sigaction action = {};
        action.sa_sigaction = on_signal;
        action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;  // we jump out, and would stay blocked
        for (int number : caught_signals) sigaction(number, &action, &previous_actions[number]);
    }

    ~SignalHandlers() {
        for (int number : caught_signals) sigaction(number, &previous_actions[number], nullptr);
        sigaltstack(&previous_stack, nullptr);
    }
};

// How the data that g++ passes to each of its sanitizer's handlers begins.
struct SourceLocation {
    const char *file;
    unsigned line;
};

}  // namespace

void emulator::fault(CUresult status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault_message, sizeof fault_message, format, arguments);
    va_end(arguments);
    fault_status = status;
    _longjmp(escape, 1);
}

void emulator::catch_faults(const char *kernel, void (*body)()) {
    SignalHandlers handlers;
    if (_setjmp(escape))
        fail(fault_status, "kernel %s, block (%u, %u, %u), thread (%u, %u, %u): %s", kernel, blockIdx.x,
             blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z, fault_message);
    body();
}

void emulator_trap() { fault(CUDA_ERROR_LAUNCH_FAILED, "__trap() was called"); }

// Modules are compiled with -fsanitize=alignment,bounds. The checks call these, and not g++'s own library.
extern "C" void __ubsan_handle_type_mismatch_v1_abort(const SourceLocation *where, void *address) {
    fault(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access to address %p at %s:%u", address, where->file,
          where->line);
}

extern "C" void __ubsan_handle_out_of_bounds_abort(const SourceLocation *where, void *) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "array index out of bounds at %s:%u", where->file, where->line);
}
