// Streams. Waiting for one runs its work and what that depends on, and nothing else, so a missing
// synchronisation gives stale data every time.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <set>

#include "driver.h"

using namespace emulator;

namespace {

auto &live_streams = *new std::set<Stream *>;

bool reverse_requested() {
    const char *setting = getenv("EMULATOR_REVERSE");
    return setting && *setting && strcmp(setting, "0") != 0;
}

// The default stream waits for every blocking stream, and they for it.
std::vector<Point> implicit_dependencies(Stream &stream) {
    Stream &default_stream = stream.context->default_stream;
    std::vector<Point> points;
    if (&stream != &default_stream) {
        if (stream.blocking) points.push_back(default_stream.end());
        return points;
    }
    for (Stream *other : stream.context->streams) {
        if (!other->blocking) continue;
        forbid_in_capture(*other, "use of the default stream", CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        points.push_back(other->end());
    }
    return points;
}

// The point that synchronising or querying a stream is about.
Point end_of(CUstream handle, const char *call) {
    Stream &stream = find_stream(handle);
    forbid_in_capture(stream, call);
    forbid_in_any_capture(call);
    if (&stream == &stream.context->default_stream) submit(stream, [] {});  // gathers the blocking streams
    return stream.end();
}

}  // namespace

bool emulator::reverse_order;

Stream &emulator::find_stream(CUstream handle) {
    if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD)
        return current_context()->default_stream;
    auto stream = reinterpret_cast<Stream *>(handle);
    require(live_streams.count(stream), CUDA_ERROR_INVALID_HANDLE);
    require(!stream->context->fault, stream->context->fault);
    return *stream;
}

void emulator::submit(Stream &stream, Work work, Point after) {
    if (stream.capture) {
        require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        stream.capture->recorded.push_back(std::move(work));
        return;
    }
    std::vector<Point> points = implicit_dependencies(stream);
    if (after.stream) points.push_back(after);
    stream.pending.push_back({std::move(work), std::move(points), reverse_requested()});
}

void emulator::wait_for(Point point) {
    Stream &stream = *point.stream;
    while (stream.finished < point.count) {
        Operation operation = std::move(stream.pending.front());
        stream.pending.pop_front();
        try {
            for (Point earlier : operation.after) wait_for(earlier);
            reverse_order = operation.reverse;
            if (!stream.context->fault) operation.work();
        } catch (Error error) {
            stream.context->fault = error.status;
        }
        stream.finished++;
    }
    require(!stream.context->fault, stream.context->fault);
}

void emulator::wait_for_all(CUcontext context) {
    wait_for(context->default_stream.end());
    for (Stream *stream : context->streams) wait_for(stream->end());
}

// Every other query of pending work says "not ready", so both answers are seen and a polling loop ends.
void emulator::poll(Point point) {
    Stream &stream = *point.stream;
    if (stream.finished < point.count) {
        stream.polled = !stream.polled;
        require(!stream.polled, CUDA_ERROR_NOT_READY);
    }
    wait_for(point);
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    return api([&] {
        require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
        auto stream = new Stream{current_context(), flags != CU_STREAM_NON_BLOCKING};
        stream->context->streams.push_back(stream);
        live_streams.insert(stream);
        *handle = reinterpret_cast<CUstream>(stream);
    });
}

// The object is kept, as events and other streams may still point into it.
CUresult cuStreamDestroy(CUstream handle) {
    return api([&] {
        Stream &stream = find_stream(handle);
        require(live_streams.erase(&stream), CUDA_ERROR_INVALID_HANDLE);
        auto &streams = stream.context->streams;
        streams.erase(std::find(streams.begin(), streams.end(), &stream));
        if (stream.capture) stream.capture->mode = CU_STREAM_CAPTURE_MODE_RELAXED;  // restricts nothing now
        wait_for(stream.end());
    });
}

CUresult cuStreamSynchronize(CUstream handle) {
    return api([&] { wait_for(end_of(handle, "cuStreamSynchronize")); });
}

CUresult cuStreamQuery(CUstream handle) {
    return api([&] { poll(end_of(handle, "cuStreamQuery")); });
}
