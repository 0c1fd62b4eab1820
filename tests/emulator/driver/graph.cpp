// Graphs. A capture records a stream's work, with its pointers and scalars frozen, for later replay.
#include <set>

#include "driver.h"

using namespace emulator;

struct CUgraph_st {
    std::vector<Work> steps;
};

struct CUgraphExec_st {
    std::shared_ptr<std::vector<Work>> steps;  // shared with queued launches, which may outlive it
};

namespace {

auto &capturing_streams = *new std::set<Stream *>;

}  // namespace

void emulator::forbid_in_capture(Stream &stream, const char *call, CUresult status) {
    if (!stream.capture) return;
    stream.capture->invalidated = true;
    fail(status, "%s is not allowed while a graph is being captured", call);
}

// The mode of a capture says whose "potentially unsafe" calls it forbids: all threads', its own or none.
void emulator::forbid_in_any_capture(const char *call) {
    for (Stream *stream : capturing_streams) {
        const Capture &capture = *stream->capture;
        bool ours = capture.thread == std::this_thread::get_id();
        if (capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
            (capture.mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL && ours))
            forbid_in_capture(*stream, call);
    }
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    return api([&] {
        Stream &stream = find_stream(handle);
        require(&stream != &stream.context->default_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        require(unsigned(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE);
        require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
        stream.capture.reset(new Capture{mode, std::this_thread::get_id()});
        capturing_streams.insert(&stream);
    });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    return api([&] {
        *graph = nullptr;
        Stream &stream = find_stream(handle);
        require(stream.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
        std::unique_ptr<Capture> capture = std::move(stream.capture);
        capturing_streams.erase(&stream);
        require(
            capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
        require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        *graph = new CUgraph_st{std::move(capture->recorded)};
    });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    return api([&] {
        const Capture *capture = find_stream(handle).capture.get();
        if (!capture) *status = CU_STREAM_CAPTURE_STATUS_NONE;
        else if (capture->invalidated) *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
        else *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    return api([&] {
        current_context();
        require(graph, CUDA_ERROR_INVALID_VALUE);
        *executable = new CUgraphExec_st{std::make_shared<std::vector<Work>>(graph->steps)};
        emulator_counters.graphs_instantiated++;
    });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    return api([&] {
        require(executable, CUDA_ERROR_INVALID_VALUE);
        Stream &stream = find_stream(handle);
        forbid_in_capture(stream, "cuGraphLaunch");
        submit(stream, [steps = executable->steps] {
            for (const Work &step : *steps) step();
        });
        emulator_counters.graph_launches++;
    });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return api([&] {
        require(graph, CUDA_ERROR_INVALID_VALUE);
        delete graph;
    });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return api([&] {
        require(executable, CUDA_ERROR_INVALID_VALUE);
        delete executable;
    });
}
