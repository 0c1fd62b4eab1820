// A fiber is a stack that can be left and resumed. makecontext starts one, but its companion swapcontext
// makes a system call each time, so later switches use _setjmp and _longjmp, which do not. Neither
// needs any assembly.
#pragma once
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

namespace emulator {

struct Fiber {
    jmp_buf resume_at;
    bool started = false;
    char *stack = nullptr;
};

constexpr size_t fiber_stack_size = 512 << 10;  // only the pages in use take memory

// `entry` must never return.
[[noreturn]] __attribute__((noinline)) inline void start_fiber(Fiber &fiber, void (*entry)()) {
    if (!fiber.stack) {
        fiber.stack = static_cast<char *>(mmap(nullptr, fiber_stack_size, PROT_READ | PROT_WRITE,
                                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
        mprotect(fiber.stack, sysconf(_SC_PAGESIZE), PROT_NONE);  // catches an overflow
    }
    // Stacks that all began at the same offset would compete for the same few cache sets.
    static size_t stagger = 0;
    stagger = (stagger + 576) % (64 << 10);

    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fiber.stack;
    context.uc_stack.ss_size = fiber_stack_size - stagger;
    context.uc_link = nullptr;
    makecontext(&context, entry, 0);
    fiber.started = true;
    setcontext(&context);
    __builtin_unreachable();
}

// Returns when some other fiber switches back to `from`.
inline void switch_fiber(Fiber &from, Fiber &to, void (*entry)()) {
    if (_setjmp(from.resume_at)) return;
    if (to.started) _longjmp(to.resume_at, 1);
    start_fiber(to, entry);
}

}  // namespace emulator
