// What the parts of the driver share. Including the real cuda.h has the compiler check our signatures,
// and gives each function its versioned name, such as cuMemAlloc_v2.
#pragma once
#include <cuda.h>

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace emulator {

// Errors. Inside the driver they are thrown; `api` turns them into the status that a caller expects.

struct Error {
    CUresult status;
};

inline void require(bool condition, CUresult status) {
    if (!condition) throw Error{status};
}

// Throws, and says why on stderr, for errors that a status alone would not explain.
[[noreturn]] void fail(CUresult status, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Checks that the driver is initialised, and keeps other host threads out.
std::unique_lock<std::mutex> enter();

template <class Body>
CUresult api(Body body) {
    try {
        auto lock = enter();
        body();
        return CUDA_SUCCESS;
    } catch (Error error) {
        return error.status;
    }
}

// Streams. Work waits in a queue until something waits for it, the latest that a GPU could run it.

using Work = std::function<void()>;
struct Stream;

// The moment at which a stream has finished its first `count` operations.
struct Point {
    Stream *stream = nullptr;
    size_t count = 0;
};

struct Operation {
    Work work;
    std::vector<Point> after;
    bool reverse;  // EMULATOR_REVERSE when it was submitted
};

struct Capture {
    CUstreamCaptureMode mode;
    std::thread::id thread;
    std::vector<Work> recorded;
    bool invalidated = false;
};

struct Stream {
    CUcontext context;
    bool blocking = true;  // takes turns with the default stream
    std::deque<Operation> pending;
    size_t finished = 0;
    bool polled = false;
    std::unique_ptr<Capture> capture;

    Point end() { return {this, finished + pending.size()}; }
};

Stream &find_stream(CUstream handle);
void submit(Stream &stream, Work work, Point after = {});
void wait_for(Point point);
void wait_for_all(CUcontext context);
void poll(Point point);
extern bool reverse_order;  // for the operation that is running

// Rules of graph capture. Each fails, and spoils the capture, if it is broken.
void forbid_in_capture(Stream &stream, const char *call,
                       CUresult status = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
void forbid_in_any_capture(const char *call);

// Contexts.

CUcontext current_context();  // fails if there is none, or if it has faulted

// Memory.

constexpr unsigned char poison = 0xff;  // as a float it is NaN, and as an integer -1

struct Allocation {
    CUcontext context;
    CUmemorytype type;  // device, or page-locked host
    char *start;
    size_t size;
};

const Allocation *find_allocation(const void *address);
void require_inside(CUmemorytype type, const void *address, size_t size, CUresult status);
void check_padding(const char *kernel);
size_t memory_limit();

// Tests read these through ctypes: keep `Counters` in __init__.py in step.
struct Counters {
    uint64_t allocations, frees, host_allocations, modules_loaded;
    uint64_t kernel_launches, cublas_calls, graph_launches, graphs_instantiated;
    uint64_t bytes_to_device, bytes_to_host, bytes_on_device;
};
extern "C" Counters emulator_counters;

}  // namespace emulator

// Each device has only its primary context.
struct CUctx_st {
    CUdevice device;
    CUresult fault = CUDA_SUCCESS;  // sticky, as on a GPU: once set, nearly every call returns it
    size_t bytes_allocated = 0;
    emulator::Stream default_stream{this};
    std::vector<emulator::Stream *> streams;  // those created and not yet destroyed
};
