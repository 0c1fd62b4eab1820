// Runs a grid on one host thread: block after block, warp after warp, lane after lane. Each thread runs
// until it ends or has to wait, and each warp as far as it can before the next one starts. That is the
// most uneven order that a GPU may choose, so a missing barrier shows in it or in its reverse.
//
// A thread that waits keeps its fiber. One that ends hands it to the next thread, so a kernel without
// barriers or shuffles runs as a plain loop.
#include "scheduler.h"

#include <algorithm>
#include <cstring>

#include "fiber.h"

using namespace emulator;

dim3 threadIdx, blockIdx, blockDim, gridDim;

constexpr size_t shared_margin = 256;  // watched for writes past the end
alignas(1024) char emulator_dynamic_shared[max_dynamic_shared + shared_margin];

namespace {

constexpr int warp_size = 32;
constexpr char margin_byte = 0x5a;

struct Thread {
    dim3 index;
    Fiber *fiber;  // set only while it waits

    // Its part in a meeting of its warp.
    Meeting meeting;
    unsigned mask;
    int source;
    unsigned long long offered, received;
};

// One bit for each lane. A lane in none of the three is running or has ended.
struct Warp {
    unsigned ready, meeting, at_barrier;
};

struct Barrier {
    int line;  // 0 while nobody waits
    int votes;
};

Launch launch;
uint64_t blocks_started;
int thread_count, warp_count;

Thread threads[max_block_threads];
Warp warps[max_block_threads / warp_size];
Barrier barrier, last_barrier;
int current_warp;
Thread *current;  // null when the grid has finished

Fiber host, fibers[max_block_threads];
Fiber *running, *idle[max_block_threads];
int idle_count;

int lowest(unsigned lanes) { return __builtin_ctz(lanes); }
int highest(unsigned lanes) { return 31 - __builtin_clz(lanes); }
int first_warp() { return launch.reverse ? warp_count - 1 : 0; }

dim3 unflatten(uint64_t position, dim3 shape) {
    return {unsigned(position % shape.x), unsigned(position / shape.x % shape.y),
            unsigned(position / shape.x / shape.y)};
}

bool start_block() {
    uint64_t block_count = uint64_t(gridDim.x) * gridDim.y * gridDim.z;
    if (blocks_started == block_count) return false;
    blockIdx = unflatten(launch.reverse ? block_count - 1 - blocks_started : blocks_started, gridDim);
    blocks_started++;

    for (int warp = 0; warp < warp_count; warp++) {
        int lanes = std::min(warp_size, thread_count - warp * warp_size);
        warps[warp] = {~0u >> (warp_size - lanes), 0, 0};
    }
    barrier = {};
    current_warp = first_warp();

    // What the last block left behind could hide a read that comes too early.
    memset(launch.static_shared, poison, launch.static_shared_size);
    memset(emulator_dynamic_shared, poison, launch.dynamic_shared_size);
    return true;
}

// Completes each meeting whose lanes have all arrived. As on a GPU, lanes that have ended are excused.
void complete_meetings(Warp &warp, Thread *lanes) {
    unsigned alive = warp.meeting | warp.at_barrier;
    for (unsigned unchecked = warp.meeting; unchecked;) {
        const Thread &first = lanes[lowest(unchecked)];
        unsigned arrived = 0, votes = 0;
        for (unsigned rest = unchecked; rest; rest &= rest - 1) {
            int lane = lowest(rest);
            if (lanes[lane].mask != first.mask || lanes[lane].meeting != first.meeting) continue;
            arrived |= 1u << lane;
            votes |= unsigned(lanes[lane].offered != 0) << lane;
        }
        unchecked &= ~arrived;
        if (arrived != (first.mask & alive)) continue;

        for (unsigned rest = arrived; rest; rest &= rest - 1) {
            Thread &thread = lanes[lowest(rest)];
            if (thread.meeting == Meeting::vote) thread.received = votes;
            else if (arrived >> thread.source & 1) thread.received = lanes[thread.source].offered;
            else thread.received = ~0ull;  // undefined on a GPU, so poison
        }
        warp.meeting &= ~arrived;
        warp.ready |= arrived;
    }
    if (!warp.ready)
        fault(CUDA_ERROR_LAUNCH_FAILED,
              "a shuffle, vote or __syncwarp is not reached by every lane in its mask");
}

void open_barrier() {
    for (int warp = 0; warp < warp_count; warp++) warps[warp] = {warps[warp].at_barrier, 0, 0};
    last_barrier = barrier;
    barrier = {};
    current_warp = first_warp();
}

// Moves on until the current warp has a lane that is ready. Returns false at the end of the grid.
bool find_ready_warp() {
    while (!warps[current_warp].ready) {
        int next_warp = current_warp + (launch.reverse ? -1 : 1);
        if (warps[current_warp].meeting)
            complete_meetings(warps[current_warp], threads + current_warp * warp_size);
        else if (next_warp >= 0 && next_warp < warp_count) current_warp = next_warp;
        else if (barrier.line) open_barrier();
        else if (!start_block()) return false;
    }
    return true;
}

void choose_next_thread() {
    if (!warps[current_warp].ready && !find_ready_warp()) {
        current = nullptr;
        return;
    }
    unsigned &ready = warps[current_warp].ready;
    int lane = launch.reverse ? highest(ready) : lowest(ready);
    ready &= ~(1u << lane);
    current = &threads[current_warp * warp_size + lane];
    threadIdx = current->index;
}

void run_threads();

// Goes to the fiber of the current thread, or to an idle one if the thread is new.
void switch_to_current() {
    Fiber *from = running;
    if (!current) running = &host;
    else if (current->fiber) running = current->fiber;
    else running = idle[--idle_count];
    if (running != from) switch_fiber(*from, *running, run_threads);
}

// What every fiber does.
void run_threads() {
    while (true) {
        launch.kernel->call(launch.function, launch.arguments);
        choose_next_thread();
        if (current && !current->fiber) continue;
        idle[idle_count++] = running;
        switch_to_current();
    }
}

// Lets other threads run until this one is ready again.
void suspend() {
    current->fiber = running;
    choose_next_thread();
    switch_to_current();
    current->fiber = nullptr;
}

void reset_fibers() {
    for (unsigned i = 0; i < max_block_threads; i++) {
        fibers[i].started = false;
        idle[i] = &fibers[i];
    }
    idle_count = max_block_threads;
    host.started = true;
    running = &host;
}

}  // namespace

int emulator_lane() { return (current - threads) % warp_size; }

int emulator_barrier(int line, bool vote) {
    if (barrier.line && barrier.line != line)
        fault(CUDA_ERROR_LAUNCH_FAILED, "threads wait at different __syncthreads(), on lines %d and %d",
              barrier.line, line);
    barrier.line = line;
    barrier.votes += vote;
    warps[current_warp].at_barrier |= 1u << emulator_lane();
    suspend();
    return last_barrier.votes;
}

unsigned long long emulator_meet(Meeting meeting, unsigned mask, unsigned long long value, int source) {
    unsigned lane_bit = 1u << emulator_lane();
    if (!(mask & lane_bit))
        fault(CUDA_ERROR_LAUNCH_FAILED, "the mask %#x leaves out the lane that uses it", mask);
    current->meeting = meeting;
    current->mask = mask;
    current->offered = value;
    current->source = source & (warp_size - 1);
    warps[current_warp].meeting |= lane_bit;
    suspend();
    return current->received;
}

void emulator::run_grid(const Launch &requested) {
    if (running != &host) reset_fibers();  // the first launch, or the last one ended in a fault
    launch = requested;
    gridDim = launch.grid;
    blockDim = launch.block;
    blocks_started = 0;
    thread_count = blockDim.x * blockDim.y * blockDim.z;
    warp_count = (thread_count + warp_size - 1) / warp_size;
    for (int i = 0; i < thread_count; i++) threads[i] = {unflatten(i, blockDim)};

    char *margin = emulator_dynamic_shared + launch.dynamic_shared_size;
    memset(margin, margin_byte, shared_margin);
    catch_faults(launch.name, [] {
        start_block();
        choose_next_thread();
        switch_to_current();
    });
    if (size_t(std::count(margin, margin + shared_margin, margin_byte)) != shared_margin)
        fail(CUDA_ERROR_ILLEGAL_ADDRESS, "kernel %s wrote past its %zu bytes of dynamic shared memory",
             launch.name, launch.dynamic_shared_size);
}
