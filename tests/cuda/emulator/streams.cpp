// Streams, events and graph capture. Work runs as late as CUDA's ordering rules allow.
#include <chrono>
#include <deque>
#include <memory>
#include <vector>

#include "driver.h"

using Work = std::function<void()>;

struct CUgraph_st {
  std::vector<Work> nodes;
  bool spoiled = false;
};

struct CUstream_st {
  CUdevice device;
  bool blocking = false;  // implicitly ordered with the default stream
  std::deque<Work> queue;
  size_t finished = 0;
  CUgraph capture = nullptr;

  size_t queued() const { return finished + queue.size(); }

  void run_until(size_t count) {
    while (finished < count) {
      const Work work = std::move(queue.front());
      queue.pop_front();
      ++finished;
      work();
    }
  }

  void wait_for(CUstream other, size_t count) {
    if (other->finished < count) queue.push_back([=] { other->run_until(count); });
  }
};

struct CUevent_st {
  CUdevice device;
  CUstream stream = nullptr;
  size_t count = 0;
  CUgraph capture = nullptr;
  std::shared_ptr<double> milliseconds = std::make_shared<double>();
};

namespace {

// Streams are never freed, since events and other streams may still refer to them. The first are
// each device's default stream.
static_assert(emu::kDevices == 2);
auto& streams = *new std::vector<CUstream>{new CUstream_st{0}, new CUstream_st{1}};

CUdevice current_device() { return emu::current_context()->device; }

CUstream resolve(CUstream stream) {
  const bool is_default = !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  return is_default ? streams[current_device()] : stream;
}

void order_implicitly(CUstream stream) {
  CUstream standard = streams[stream->device];
  if (stream->blocking) stream->wait_for(standard, standard->queued());
  if (stream != standard) return;
  for (CUstream other : streams) {
    if (other->blocking && other->device == stream->device)
      stream->wait_for(other, other->queued());
  }
}

double now() {
  using namespace std::chrono;
  return duration<double, std::milli>(steady_clock::now().time_since_epoch()).count();
}

}  // namespace

namespace emu {

CUresult forbid_capture() {
  for (CUstream stream : streams) {
    if (!stream->capture) continue;
    stream->capture->spoiled = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return CUDA_SUCCESS;
}

CUresult enqueue(CUstream handle, Work work) {
  CUstream stream = resolve(handle);
  if (stream->device != current_device()) return CUDA_ERROR_INVALID_HANDLE;
  if (stream->capture) {
    stream->capture->nodes.push_back(std::move(work));
  } else {
    order_implicitly(stream);
    stream->queue.push_back(std::move(work));
  }
  return CUDA_SUCCESS;
}

CUresult finish(CUstream handle) {
  EMU_TRY(forbid_capture());
  CUstream stream = resolve(handle);
  order_implicitly(stream);
  stream->run_until(stream->queued());
  return check_context();
}

CUresult finish_all() {
  for (CUstream stream : streams) {
    if (stream->device != current_device()) continue;
    EMU_TRY(finish(stream));
  }
  return CUDA_SUCCESS;
}

}  // namespace emu

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  EMU_ENTER();
  *stream = streams.emplace_back(new CUstream_st{current_device()});
  (*stream)->blocking = !(flags & CU_STREAM_NON_BLOCKING);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream stream) {
  EMU_ENTER();
  return emu::finish(stream);
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) {
  EMU_ENTER();
  CUstream stream = resolve(handle);
  if (event->capture) {
    if (stream == streams[stream->device]) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    stream->capture = event->capture;
  } else if (stream->capture) {
    return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  } else if (event->stream) {
    stream->wait_for(event->stream, event->count);
  }
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  EMU_ENTER();
  *event = new CUevent_st{current_device()};
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  EMU_ENTER();
  if (event->device != resolve(handle)->device) return CUDA_ERROR_INVALID_HANDLE;
  EMU_TRY(emu::enqueue(handle, [time = event->milliseconds] { *time = now(); }));
  event->stream = resolve(handle);
  event->count = event->stream->queued();
  event->capture = event->stream->capture;
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  EMU_ENTER();
  EMU_TRY(emu::forbid_capture());
  if (event->stream) event->stream->run_until(event->count);
  return emu::check_context();
}

// Asking counts as waiting: otherwise a caller that polls would poll for ever.
CUresult cuEventQuery(CUevent event) { return cuEventSynchronize(event); }

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  EMU_ENTER();
  for (CUevent event : {start, end}) {
    if (!event->stream) return CUDA_ERROR_INVALID_HANDLE;
    if (event->stream->finished < event->count) return CUDA_ERROR_NOT_READY;
  }
  *milliseconds = *end->milliseconds - *start->milliseconds;
  return CUDA_SUCCESS;
}

// The header renames that to its second version, and a real driver exports both.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* capturing) {
  EMU_ENTER();
  *capturing =
      resolve(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  EMU_ENTER();
  if (resolve(stream) == resolve(nullptr)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  stream->capture = new CUgraph_st;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  EMU_ENTER();
  *graph = resolve(stream)->capture;
  if (!*graph) return CUDA_ERROR_ILLEGAL_STATE;
  for (CUstream other : streams) {
    if (other->capture == *graph) other->capture = nullptr;
  }
  return (*graph)->spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  *executable = reinterpret_cast<CUgraphExec>(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  EMU_ENTER();
  for (const Work& node : reinterpret_cast<CUgraph>(executable)->nodes) {
    EMU_TRY(emu::enqueue(stream, node));
  }
  return CUDA_SUCCESS;
}
