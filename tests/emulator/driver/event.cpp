// Events: a point in a stream, and the time at which it was reached.
#include <chrono>

#include "driver.h"

using namespace emulator;
using Clock = std::chrono::steady_clock;

struct CUevent_st {
    bool timed;
    bool captured = false;
    Point point;                              // has no stream until the event is recorded
    std::shared_ptr<Clock::time_point> time;  // shared with the queued work, which may outlive the event
};

namespace {

bool was_recorded(CUevent event) {
    require(event, CUDA_ERROR_INVALID_HANDLE);
    require(!event->captured, CUDA_ERROR_CAPTURED_EVENT);
    return event->point.stream;
}

}  // namespace

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    return api([&] {
        current_context();
        *event = new CUevent_st{!(flags & CU_EVENT_DISABLE_TIMING)};
    });
}

CUresult cuEventDestroy(CUevent event) {
    return api([&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
    return api([&] {
        Stream &stream = find_stream(handle);
        auto time = std::make_shared<Clock::time_point>();
        submit(stream, [time] { *time = Clock::now(); });
        *event = {event->timed, stream.capture != nullptr, stream.end(), time};
    });
}

CUresult cuEventSynchronize(CUevent event) {
    return api([&] {
        forbid_in_any_capture("cuEventSynchronize");
        if (was_recorded(event)) wait_for(event->point);
    });
}

CUresult cuEventQuery(CUevent event) {
    return api([&] {
        forbid_in_any_capture("cuEventQuery");
        if (was_recorded(event)) poll(event->point);
    });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return api([&] {
        for (CUevent event : {start, end}) {
            require(was_recorded(event) && event->timed, CUDA_ERROR_INVALID_HANDLE);
            require(event->point.stream->finished >= event->point.count, CUDA_ERROR_NOT_READY);
        }
        *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) {
    return api([&] {
        Stream &stream = find_stream(handle);
        if (event && event->captured) {
            if (event->point.stream == &stream && stream.capture) return;
            fail(CUDA_ERROR_NOT_SUPPORTED, "a capture that spans several streams is not emulated");
        }
        if (!was_recorded(event)) return;
        forbid_in_capture(stream, "waiting for an event from outside", CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
        submit(stream, [] {}, event->point);
    });
}
